# SPDX-License-Identifier: MIT
"""Clients of shared Ethernet cards on a bridge. Each process holds its card's owner too."""
import sys

import pytest

from network import bridge_taps

ADDRESSES = ["192.0.2.1", "192.0.2.2"]

# The owner has read its settings by the time that this runs.
OPEN_WITH = """
import os, sys
from pyverbs.device import Context
os.environ[sys.argv[1]] = sys.argv[2]
print(Context(name="vfio0").query_gid(1, 0))
"""


@pytest.fixture
def client(netns, source, build):
    bridge_taps(netns)

    # An owner's socket is named after the card, and both have one PCI address.
    def start(side, *command, options=()):
        return netns.spawn(
            "unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none /dev/shm; exec "$@"', "sh",
            build / "cli/bareverbs", "run", "--device", "ff:00.0", "--tap", f"tap{side}",
            "--address", f"{ADDRESSES[side]}/24", *options, "--", source / "tests/share/as-client",
            next(build.glob("*/**/libpreloaded_owner.so")), *command)
    return start


def test_clients_find_each_other_by_their_owners_arp(client, build, tmp_path):
    exchange = [build / "tests/support/exchange", "--folder", tmp_path, "--side"]
    for side in [client(0, *exchange, "server"), client(1, *exchange, "client")]:
        assert "exchange: ok" in side.wait().stdout


def test_clients_connect_through_their_owners_qp1(client):
    server = client(0, "rping", "-s", "-V", "-a", ADDRESSES[0], options=["--trace"])
    server.wait_until("listening on port")
    caller = client(1, "rping", "-c", "-V", "-v", "-C", 3, "-a", ADDRESSES[0])
    assert "rdma-ping-2:" in caller.wait().stdout
    server.wait()


@pytest.mark.parametrize("name, value", [("ADDRESS", "192.0.2.9"), ("VLAN", 7)])
def test_a_client_that_asks_for_another_network_is_refused(client, name, value):
    refused = client(0, sys.executable, "-c", OPEN_WITH, f"BAREVERBS_{name}", value)
    assert f"does not have that --{name.lower()}" in refused.wait(check=False).stderr


def test_a_client_with_no_options_has_the_owners_address(client):
    opened = client(0, sys.executable, "-c", OPEN_WITH, "BAREVERBS_ADDRESS", "")
    assert "ffff:c000:0201" in opened.wait().stdout
