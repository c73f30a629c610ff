# SPDX-License-Identifier: MIT
"""Other people's programs send and receive raw Ethernet frames."""
import json
import os
import re
import sys

import pytest

from interop import pyverbs_suite

A, B = "02:00:00:00:00:0a", "02:00:00:00:00:0b"

# Upstream's tests skip themselves unless they run as root, though our driver needs no privilege.
AS_ROOT = [] if os.geteuid() == 0 else ["unshare", "--user", "--map-root-user"]


def frames(stats):
    """What each card sent and received, the one that sent least first."""
    cards = [json.loads(line) for line in stats.read_text().splitlines()]
    assert not any(card["violations"] or card["dma_faults"] for card in cards)
    return sorted((card["tx_frames"], card["rx_frames"]) for card in cards)


def test_upstreams_ethernet_tests_pass(bareverbs):
    suite = bareverbs.run(*AS_ROOT, sys.executable, pyverbs_suite.__file__, "--group", "ethernet",
                          "--dev", "model0", options=["--link", "roce"], timeout=500)
    assert pyverbs_suite.outcomes(suite.stdout) == dict.fromkeys(
        pyverbs_suite.groups()["ethernet"], "PASS")


@pytest.mark.parametrize("program, receives, carried", [
    ("raw_ethernet_bw", 100, [(0, 100), (100, 0)]),
    ("raw_ethernet_lat", 1, [(100, 100), (100, 100)]),
])
def test_perftest_runs_between_two_cards(bareverbs, tmp_path, program, receives, carried):
    options = ["--link", "roce", "--stats", tmp_path / "stats"]
    command = [program, "-d", "model0", "-F", "-s", 1000, "-n", 100]

    # The two have no handshake, and a frame that finds no buffer is lost.
    server = bareverbs.start(*command, "--server", "-B", B, "-E", A, options=[*options, "--trace"])
    server.wait_until(lambda: server.stderr.count("wqe RECV") >= receives)
    client = bareverbs.run(*command, "--client", "-B", A, "-E", B, options=options)
    for side in (client, server.wait()):
        assert re.search(r"^\s*1000\s+100\s", side.stdout, re.M)
    assert frames(tmp_path / "stats") == carried
