# SPDX-License-Identifier: MIT
"""Linux's Soft-RoCE as the peer of a modelled card. It checks every ICRC in full."""
import itertools

import pytest

from machine import CLI

CABLE = """
    modprobe -a rdma_rxe veth crc32_generic
    ip netns add card
    ip link add soft mtu 4200 type veth peer name cable mtu 4200 netns card
    ip address add 192.0.2.1/24 dev soft
    ip address add 2001:db8::1/64 dev soft nodad
    ip link set soft up
    ip -n card address add 192.0.2.2/24 dev cable
    ip -n card address add 2001:db8::2/64 dev cable nodad
    ip -n card link set cable up
    rdma link add rxe0 type rxe netdev soft
"""

# Soft-RoCE's address as its GID table spells it, and the index of ours.
FAMILIES = {"ipv4": (":ffff:c000:0201", 0), "ipv6": ("^2001:0db8:", 1)}

meetings = itertools.count()


@pytest.fixture(scope="module")
def guest(boot):
    machine = boot(driver="none", card=False)
    machine.shell(CABLE)
    return machine


@pytest.mark.parametrize("family, arguments", [
    ("ipv4", "--transport rc --ops send,write,read,atomic --size 30001 --mtu 4096"),
    ("ipv6", "--transport rc --ops send,write,read,atomic --size 30001 --mtu 1024"),
    ("ipv4", "--transport rc --size 1 --psn 16777210"),
    ("ipv4", "--transport uc"),
    ("ipv4", "--transport ud"),
    ("ipv6", "--transport ud"),
], ids=["rc-ipv4", "rc-ipv6", "rc-wrapping", "uc", "ud-ipv4", "ud-ipv6"])
def test_data_goes_both_ways(guest, build, family, arguments):
    pattern, our_index = FAMILIES[family]
    found = guest.shell(f"cd /sys/class/infiniband/rxe0/ports/1/gids; grep -sl {pattern} ? || :")
    folder = f"/tmp/meeting-{next(meetings)}"
    guest.call("mkdir", folder)
    exchange = [build / "tests/support/exchange", "--folder", folder, *arguments.split()]
    sides = [
        guest.spawn(*exchange, "--side", "server", "--device", "rxe0",
                    "--gid-index", found.stdout.split()[0]),
        guest.spawn("ip", "netns", "exec", "card", CLI, "run", "--netdev", "cable", "--",
                    *exchange, "--side", "client", "--device", "model0", "--gid-index", our_index),
    ]
    for side in sides:
        assert "exchange: ok" in side.wait().stdout
        assert "violation" not in side.stderr
