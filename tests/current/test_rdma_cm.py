# SPDX-License-Identifier: MIT
"""A current librdmacm, built for an older C library, on the same binary."""
import os
from pathlib import Path

import pytest

from connected import meet, received


@pytest.mark.parametrize("link", ["ib", "roce"])
def test_its_rping_runs_on_its_own_librdmacm(netns, tmp_path, link):
    prefix = Path(os.environ["BAREVERBS_TEST_RDMA_CORE"]).resolve()
    rping = [prefix / "bin/rping", "-V", "-C", "20", "-S", "5000", "-a", "127.0.0.1"]
    sides = meet(netns, [*rping, "-s"], [*rping, "-c"],
                 env={"LD_LIBRARY_PATH": prefix / "lib", "LD_DEBUG": "libs"},
                 options=["--link", link, "--stats", tmp_path / "stats"])
    assert any(f"calling init: {prefix}/" in line and "librdmacm" in line
               for line in sides[1].stderr.splitlines())
    assert [count >= 100_000 for count in received(tmp_path / "stats")] == [True, True]
