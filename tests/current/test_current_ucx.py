# SPDX-License-Identifier: MIT
"""A current UCX, installed under $BAREVERBS_TEST_RDMA_CORE, on the code that it uses on cards."""
import os
from pathlib import Path

import pytest
import ucx


@pytest.fixture(scope="module")
def installed():
    prefix = Path(os.environ["BAREVERBS_TEST_RDMA_CORE"]).resolve()
    return prefix / "bin/ucx_perftest", {"LD_LIBRARY_PATH": prefix / "lib"}


@ucx.every_way
def test_perftest_runs_on_its_mlx5_transports(netns, tmp_path, installed, transport, devx, link):
    program, env = installed

    # Without DEVX it has no key to flush with, and a stronger fence reads with its mark for none.
    fence = {"UCX_FENCE_MODE": "weak"} if devx == "no" else {}
    ucx.check_direct(netns, tmp_path, program, env | fence, transport, devx, link)


@ucx.every_choice
def test_it_chooses_them_unless_the_card_is_hidden(netns, tmp_path, installed, options, direct):
    ucx.check_choice(netns, tmp_path, *installed, options, direct)
