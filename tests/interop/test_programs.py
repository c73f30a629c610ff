# SPDX-License-Identifier: MIT
"""rdma-core's utilities and perftest run unmodified, between two processes.

These programs succeed even on a device that moves no data, so the cards' counters are the witness.
"""
import json
import re

import pytest

ITERATIONS = 200
SIZE = 1000


@pytest.fixture
def stats(tmp_path):
    return tmp_path / "stats.json"


def received(stats):
    """The bytes that each of the two cards took in, the lesser first."""
    cards = [json.loads(line) for line in stats.read_text().splitlines()]
    assert len(cards) == 2
    assert not any(card["violations"] or card["dma_faults"] or card["rx_malformed"]
                   for card in cards)
    return sorted(card["rx_bytes"] for card in cards)


def test_ibv_devices_lists_the_model(bareverbs):
    assert re.search(r"model0\s+[0-9a-f]{16}", bareverbs.run("ibv_devices").stdout)


@pytest.mark.parametrize("link, layer", [("ib", "InfiniBand"), ("roce", "Ethernet")])
def test_ibv_devinfo_describes_an_active_port(bareverbs, link, layer):
    info = bareverbs.run("ibv_devinfo", "-v", "-d", "model0", options=["--link", link])
    for line in [r"hca_id:\s+model0", r"vendor_part_id:\s+4125", r"state:\s+PORT_ACTIVE",
                 rf"link_layer:\s+{layer}", r"phys_state:\s+LINK_UP", r"GID\[\s*0\]:\s+fe80:"]:
        assert re.search(line, info.stdout), line
    assert "invalid" not in info.stdout.lower()
    assert info.stderr == ""


@pytest.mark.parametrize("link", ["ib", "roce"])
@pytest.mark.parametrize("command", [
    "ibv_rc_pingpong", "ibv_rc_pingpong -e", "ibv_rc_pingpong -N", "ibv_rc_pingpong -t",
    "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong", "ibv_srq_pingpong -e"])
def test_pingpong(netns, stats, link, command):
    gid = ["-g", 0] if link == "roce" else []
    for side in netns.pair(*command.split(), "-c", "-n", ITERATIONS, "-s", SIZE, *gid,
                           options=["--link", link], env={"BAREVERBS_STATS": stats}):
        assert f"{ITERATIONS} iters in" in side.stdout
        assert "invalid data" not in side.output
    assert received(stats)[0] >= ITERATIONS * SIZE * 0.9


OLD = "--use_old_post_send"
PERFTEST = {
    "ib_write_bw": ["", "-c UC", "-b", "-q 4", OLD],
    "ib_read_bw": ["", "-b", "-q 4", OLD],
    "ib_send_bw": ["", "-c UC", "-c UD", "-b", "-q 4", "--use-srq", OLD, f"-c UD {OLD}"],
    "ib_atomic_bw": ["", "-A CMP_AND_SWAP", "-b", "-q 4", OLD],
    "ib_write_lat": ["", "-c UC", OLD],
    "ib_read_lat": ["", OLD],
    "ib_send_lat": ["", "-c UC", "-c UD", "--use-srq", "-e", OLD],
    "ib_atomic_lat": ["", OLD],
}


def run_perftest(netns, stats, command, link):
    """perftest gives up if a busy machine disturbs the calibration of its clock."""
    for _ in range(10):
        stats.write_text("")
        sides = netns.pair(*command, options=["--link", link], env={"BAREVERBS_STATS": stats},
                           check=False)
        if not any("Correlation coefficient" in side.output for side in sides):
            break
    return [side.wait() for side in sides]


@pytest.mark.parametrize("link, program, variant", [
    *(("ib", program, variant) for program, variants in PERFTEST.items() for variant in variants),
    *(("roce", program, "") for program in PERFTEST if program.endswith("_bw")),
    ("roce", "ib_send_lat", "-c UD")])
def test_perftest(netns, stats, link, program, variant):
    size = 8 if "atomic" in program else SIZE
    command = [program, "-F", "-n", ITERATIONS, *([] if size == 8 else ["-s", size]),
               *variant.split()]
    _, client = run_perftest(netns, stats, command, link)
    queues = 4 if "-q 4" in variant else 1
    assert re.search(rf"^\s*{size}\s+{queues * ITERATIONS}\s+\d", client.stdout, re.M), client
    lesser, greater = received(stats)
    assert (lesser if variant == "-b" else greater) >= queues * ITERATIONS * size


def test_perftest_keeps_15000_writes_outstanding(netns, stats):
    run_perftest(netns, stats, ["ib_write_bw", "-F", "-s", 64, "-t", 15000, "-n", 15000], "ib")
    cards = [json.loads(line) for line in stats.read_text().splitlines()]
    assert sorted(card["wqes"] for card in cards) == [0, 15000]
    assert max(card["rx_bytes"] for card in cards) > 15000 * 64


@pytest.mark.parametrize("options", [
    "--link ib", "--link roce", "--link roce --fault l2-table", "--device 0000:ff:00.0"])
@pytest.mark.parametrize("transport", ["rc", "uc", "ud"])
def test_two_processes_exchange_verified_bytes(netns, build, options, transport):
    command = [build / "tests/support/exchange", "--transport", transport, "--count", 100,
               "--psn", 0xffff80]
    for side in netns.pair(*command, "--listen", 7000, client=[*command, "--connect", 7000],
                           options=options.split()):
        assert "exchange: ok" in side.stdout


@pytest.mark.parametrize("size, count, faults", [
    (0, 10, "seed=1"), (64 << 20, 1, "seed=1"), (20000, 100, "loss=2%,reorder=2%,duplicate=2%")])
def test_two_processes_exchange_at_the_extremes(bareverbs, build, tmp_path, size, count, faults):
    sides = [bareverbs.start(build / "tests/support/exchange", "--folder", tmp_path, "--side", side,
                             "--size", size, "--count", count, "--ack-timeout", 14, "--retries", 7,
                             options=["--fault", faults]) for side in ("server", "client")]
    for side in sides:
        assert "exchange: ok" in side.wait().stdout
