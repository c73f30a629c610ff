# SPDX-License-Identifier: MIT
"""Unmodified programs that page on demand: rdma-core's tests, its pingpong, and perftest."""

import mmap
import re
import sys

import pytest

import pyverbs_suite


def test_rdma_core_odp_tests_pass(bareverbs):
    run = bareverbs.run(sys.executable, pyverbs_suite.__file__, "--dev", "model0",
                        "--group", "odp", check=False)
    expected = dict.fromkeys(pyverbs_suite.groups()["odp"], "PASS")
    assert len(expected) + sum("test_odp." in name for name in pyverbs_suite.left_out()) == 14
    assert pyverbs_suite.outcomes(run.stdout) == expected, run.output


@pytest.mark.parametrize("flags", ["-o", "-o -O", "-o -P"])
def test_pingpong_delivers_its_data(netns, flags):
    for side in netns.pair("ibv_rc_pingpong", "-c", "-n", "50", "-s", "20000", *flags.split()):
        assert "50 iters in" in side.stdout
        assert "invalid data" not in side.output
        assert "Couldn't" not in side.output


def test_perftest_writes_through_faults(netns):
    # Its buffer is resident when it is registered, so only what exceeds the budget faults.
    server, client = netns.pair("env", f"BAREVERBS_ODP_BUDGET={16 * mmap.PAGESIZE}", "ib_write_bw",
                                "--odp", "-F", "-n", "10", "-s", str(32 * mmap.PAGESIZE),
                                options=["--trace"])
    assert re.search(rf"^\s*{32 * mmap.PAGESIZE}\s+10\s", client.stdout, re.M), client.stdout
    for side in server, client:
        assert "PAGE_FAULT_RESUME" in side.stderr


@pytest.mark.parametrize("link", ["ib", "roce"])
def test_the_window_example_faults_one_page_and_gives_it_back(bareverbs, build, link):
    lines = bareverbs.run(build / "examples/odp_window", options=["--link", link]).stdout
    assert "hello through a window" in lines
    assert re.findall(r"resident: (\d+)", lines) == ["0", str(mmap.PAGESIZE), "0"]
