# SPDX-License-Identifier: MIT
"""Debian's UCX and Open MPI on the code that they use on real cards, and pyverbs' direct verbs."""
import sys
from pathlib import Path

import pytest
import ucx

sys.path.append(str(Path(__file__).resolve().parents[1] / "interop"))
import pyverbs_suite  # noqa: E402
from test_mpi import run_collectives  # noqa: E402


@ucx.every_way
def test_perftest_runs_on_its_mlx5_transports(netns, tmp_path, transport, devx, link):
    ucx.check_direct(netns, tmp_path, "ucx_perftest", {}, transport, devx, link)


@ucx.every_choice
def test_it_chooses_them_unless_the_card_is_hidden(netns, tmp_path, options, direct):
    ucx.check_choice(netns, tmp_path, "ucx_perftest", {}, options, direct)


def test_collectives_run_as_the_manual_says(netns, build, tmp_path):
    run_collectives(netns, build, tmp_path, [], [], {"UCX_TLS": "ib,self"})


def test_collectives_run_over_dc(netns, build, tmp_path):
    run_collectives(netns, build, tmp_path, [], ["--direct"],
                    {"UCX_TLS": "dc_x,self", "UCX_IB_MLX5_DEVX": "yes"})


@pytest.mark.parametrize("link", ["ib", "roce"])
def test_rdma_cores_own_tests_of_direct_verbs_pass(bareverbs, link):
    run = bareverbs.run(sys.executable, pyverbs_suite.__file__, "--dev", "model0", "--group",
                        "direct", options=["--link", link], check=False)
    expected = dict.fromkeys(pyverbs_suite.groups()["direct"], "PASS")
    assert pyverbs_suite.outcomes(run.stdout) == expected, run.output
