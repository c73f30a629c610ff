# SPDX-License-Identifier: MIT
"""Other people's programs connect through rdma_cm, and the model carries their data."""
import sys

import pytest

from connected import meet, received, wait_bound
from interop import pyverbs_suite

HERE = "127.0.0.1"
LINKS = ["ib", "roce"]
STREAM = "-S 4000 -C 100 -I 1 -T verify"

# The server, the client, and how many bytes each must at least have received.
PAIRS = {
    "rping": ("rping -s -V -C 20 -S 5000", f"rping -c -V -C 20 -S 5000 -a {HERE}", 100_000),
    "rping-ipv6": ("rping -s -V -C 20 -S 5000 -a ::", "rping -c -V -C 20 -S 5000 -a ::1", 100_000),
    "rping-own-qp": ("rping -s -q -V -C 20 -S 5000", f"rping -c -q -V -C 20 -S 5000 -a {HERE}",
                     100_000),
    "ucmatose": ("ucmatose -c 10 -S 1000 -m", f"ucmatose -c 10 -S 1000 -m -s {HERE}", 100_000),
    "udaddy": ("udaddy -c 3 -S 1000", f"udaddy -c 3 -S 1000 -s {HERE}", 30_000),
    "rdma_server": ("rdma_server", f"rdma_client -s {HERE}", 500),
    "rstream": (f"rstream {STREAM}", f"rstream {STREAM} -s {HERE}", 400_000),
    "rstream-blocking": (f"rstream {STREAM} -T block", f"rstream {STREAM} -T block -s {HERE}",
                         400_000),
    "riostream": (f"riostream {STREAM}", f"riostream {STREAM} -s {HERE}", 400_000),
}


@pytest.fixture
def stats(tmp_path):
    return tmp_path / "stats"


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("name", PAIRS)
def test_librdmacms_own_examples(netns, stats, name, link):
    server, client, least = PAIRS[name]
    sides = meet(netns, server.split(), client.split(), options=["--link", link, "--stats", stats])
    assert not any(word in side.output for side in sides for word in ("mismatch", "failed"))
    assert [count >= least for count in received(stats)] == [True, True]


@pytest.mark.parametrize("link", LINKS)
def test_mckey_reaches_every_receiver(netns, stats, link):
    command = ["mckey", "-m", "239.1.2.3", "-b", HERE, "-C", "10", "-S", "1000"]
    options = ["--link", link, "--stats", stats]

    # Each sleeps for three seconds once it has joined, with its receives posted.
    receivers = [netns.start("stdbuf", "-oL", *command, options=options) for _ in range(2)]
    for receiver in receivers:
        wait_bound(receiver.wait_until("joined dgid"))
    netns.run(*command, "-s", options=options)
    for receiver in receivers:
        assert "data transfers complete" in receiver.wait().stdout
    assert min(received(stats)[-2:]) >= 10_000


def test_udpong_echoes_over_datagram_rsockets(netns, stats):
    """On InfiniBand only: rsockets makes an address without a GID, which no RoCE port takes."""
    server = netns.start("udpong", "-b", HERE)
    server.wait_until(lambda: ":1C06 " in netns.call("cat", "/proc/net/udp").stdout)
    client = netns.run("udpong", "-s", HERE, "-S", "1000", "-C", "100", "-T", "echo",
                       options=["--stats", stats])
    assert "custom" in client.stdout and received(stats)[0] >= 100_000


def test_cmtime_makes_and_ends_its_connections(netns, stats):
    wait_bound(netns.start("cmtime", "-c", "200"))
    client = netns.run("cmtime", "-c", "200", "-s", HERE, options=["--stats", stats])
    assert "error" not in client.output and "disconnect " in client.stdout
    assert received(stats)[0] >= 200 * 2 * 256  # a REP and a DREP for each


@pytest.mark.parametrize("link, command", [
    ("ib", "ib_write_bw -R"), ("roce", "ib_read_bw -R"), ("roce", "ib_send_bw -R -c UD"),
    ("ib", "ib_send_bw -z"),
])
def test_perftest(netns, stats, link, command):
    words = [*command.split(), "-F", "-n", "200", "-s", "1024"]
    meet(netns, words, [*words, HERE], options=["--link", link, "--stats", stats])
    assert received(stats)[-1] >= 200 * 1024


@pytest.mark.parametrize("flags", [[], ["-cm1"]], ids=["verbs", "rdma_cm"])
def test_qperf(netns, stats, flags):
    _, client = netns.pair("qperf", options=["--stats", stats], client=[
        "qperf", HERE, *flags, "-t", "1", "-m", "4096", "rc_bi_bw", "quit"])
    assert "bw  =" in client.stdout and received(stats)[0] >= 100 * 4096


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fios_rdma_engine(netns, stats, verb):
    fio = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=4m --thread".split()
    _, client = meet(netns, [*fio, "--rw=read", "--iodepth=16"],
                     [*fio, "--rw=write", f"--hostname={HERE}", f"--verb={verb}"],
                     options=["--stats", stats])
    assert "err= 0" in client.stdout and received(stats)[-1] >= 4 << 20


@pytest.mark.parametrize("link, provider, endpoint", [
    ("ib", "verbs", "msg"), ("roce", "verbs", "msg"), ("ib", "verbs;ofi_rxm", "rdm"),
    ("roce", "verbs;ofi_rxm", "rdm"), ("ib", "verbs", "dgram"),
])
def test_fi_pingpong(netns, stats, link, provider, endpoint):
    netns.pair("fi_pingpong", "-p", provider, "-e", endpoint, "-c", "-I", "50", "-S", "1024",
               options=["--link", link, "--stats", stats])
    assert [count >= 50 * 1024 for count in received(stats)] == [True, True]


@pytest.mark.parametrize("link", LINKS)
def test_rdma_cores_own_tests(netns, link):
    suite = netns.run(sys.executable, pyverbs_suite.__file__, "--group", "cm", "--dev", "model0",
                      options=["--link", link], timeout=400)
    assert pyverbs_suite.outcomes(suite.stdout) == dict.fromkeys(
        pyverbs_suite.groups()["cm"], "PASS")
