# SPDX-License-Identifier: MIT
"""Other people's programs use XRC, DC and device memory, unmodified.

They succeed even on a device that moves no data, so the cards' counters are the witness.
"""
import json
import re
import sys

import pytest

from connected import meet
from interop import pyverbs_suite

ITERATIONS = 100
SIZE = 1000


@pytest.fixture
def stats(tmp_path):
    return tmp_path / "stats.json"


def received(stats):
    """The bytes that each of the two cards took in, the lesser first."""
    cards = [json.loads(line) for line in stats.read_text().splitlines()]
    assert len(cards) == 2
    assert not any(card["violations"] or card["rx_malformed"] for card in cards)
    return sorted(card["rx_bytes"] for card in cards)


@pytest.mark.parametrize("link", ["ib", "roce"])
def test_rdma_cores_own_tests_pass(bareverbs, link):
    run = bareverbs.run(sys.executable, pyverbs_suite.__file__, "--dev", "model0", "--group",
                        "xrc-dc-dm", options=["--link", link], check=False, timeout=500)
    expected = dict.fromkeys(pyverbs_suite.groups()["xrc-dc-dm"], "PASS")
    assert pyverbs_suite.outcomes(run.stdout) == expected, run.output


@pytest.mark.parametrize("link", ["ib", "roce"])
@pytest.mark.parametrize("command", [
    "ibv_xsrq_pingpong", "ibv_xsrq_pingpong -e", "ibv_rc_pingpong -j -c"])
def test_pingpong(netns, stats, link, command):
    gid = ["-g", 0] if link == "roce" else []
    for side in netns.pair(*command.split(), "-n", ITERATIONS, "-s", SIZE, *gid,
                           options=["--link", link], env={"BAREVERBS_STATS": stats}):
        assert re.search(rf"success|{ITERATIONS} iters in", side.stdout), side
        assert "invalid data" not in side.output
    assert received(stats)[0] >= ITERATIONS * SIZE * 0.9


@pytest.mark.parametrize("transport", ["XRC", "DC"])
@pytest.mark.parametrize("link, program", [
    ("ib", "ib_write_bw"), ("ib", "ib_read_bw"), ("ib", "ib_send_bw"), ("ib", "ib_atomic_bw"),
    ("ib", "ib_send_lat"), ("roce", "ib_write_bw")])
def test_perftest(netns, stats, transport, link, program):
    size = 8 if "atomic" in program else SIZE
    command = [program, "-F", "-c", transport, "-n", ITERATIONS,
               *([] if size == 8 else ["-s", size])]

    # perftest gives up if a busy machine disturbs the calibration of its clock.
    for _ in range(10):
        stats.write_text("")
        sides = netns.pair(*command, options=["--link", link], env={"BAREVERBS_STATS": stats},
                           check=False)
        if not any("Correlation coefficient" in side.output for side in sides):
            break
    _, client = (side.wait() for side in sides)
    assert re.search(rf"Connection type\s*: {transport}\b", client.stdout), client
    assert re.search(rf"^\s*{size}\s+{ITERATIONS}\s+\d", client.stdout, re.M), client
    assert received(stats)[1] >= ITERATIONS * size


@pytest.mark.parametrize("link", ["ib", "roce"])
def test_xrc_connects_through_rdma_cm(netns, link):
    sides = meet(netns, ["rdma_xserver", "-c", "x"], ["rdma_xclient", "-c", "x", "-s", "127.0.0.1"],
                 options=["--link", link, "--trace"])
    assert all("end 0" in side.stdout for side in sides), sides
    assert "wqe SEND" in sides[1].stderr and "| xrc xrc_srqn=" in sides[1].stderr
    assert re.search(r"cqe RESP_SEND .* srqn_uidx=.* byte_cnt=0x10 ", sides[0].stderr)


def test_dc_connects_through_rdma_cm(bareverbs):
    name = "test_mlx5_rdmacm.Mlx5CMTestCase.test_rdmacm_async_traffic_dc_external_qp"
    run = bareverbs.run(sys.executable, pyverbs_suite.__file__, "--dev", "model0", name,
                        check=False, timeout=500)
    assert pyverbs_suite.outcomes(run.stdout) == {name: "PASS"}, run.output


@pytest.mark.parametrize("options", [
    "--link ib", "--link roce", "--device 0000:ff:00.0", "--fault reorder=10%,duplicate=10%"])
def test_two_processes_exchange_verified_bytes(bareverbs, build, tmp_path, options):
    program = build / "tests/transports/exchange_transports"
    sides = [bareverbs.start(program, tmp_path, side, options=options.split())
             for side in ("server", "client")]
    for side in sides:
        assert "exchange: ok" in side.wait().stdout
