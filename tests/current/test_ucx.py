# SPDX-License-Identifier: MIT
"""The UCX under $BAREVERBS_TEST_RDMA_CORE. It is built for an old glibc, and reads sysfs."""
import json
import os
from pathlib import Path

import pytest

SIZE, COUNT = 65536, 100
PLACES = {
    "ib": ([], []),
    "roce": (["--link", "roce"],) * 2,
    "netdev": (["--netdev", "127.0.0.2"], ["--netdev", "127.0.0.3"]),
}


@pytest.mark.parametrize("place", PLACES)
def test_it_moves_data_through_the_card(netns, tmp_path, place):
    perftest = Path(os.environ["BAREVERBS_TEST_RDMA_CORE"]) / "bin/ucx_perftest"
    stats = tmp_path / "stats"
    env = {"UCX_TLS": "ib,self", "BAREVERBS_STATS": stats}
    server = netns.start(perftest, options=PLACES[place][0], env=env).wait_listening()
    client = netns.run(perftest, "127.0.0.1", "-t", "tag_bw", "-s", SIZE, "-n", COUNT, "-w", 1,
                       options=PLACES[place][1], env=env)
    assert "Final:" in client.stdout
    for side in (server.wait(), client):
        assert "ERROR" not in side.output

    cards = [json.loads(line) for line in stats.read_text().splitlines()]
    for way in ("tx_bytes", "rx_bytes"):
        assert max(card[way] for card in cards) >= SIZE * COUNT
