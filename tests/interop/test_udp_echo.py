# SPDX-License-Identifier: MIT
"""The DEVX echo server answers the host's kernel, which checks its ARP and its checksums."""
import sys

import pytest

from network import shell

PCI = "0000:ff:00.0"
DATAGRAMS = 300

# Many ports, for the hash; and sizes that leave fillers, and take the buffers round four times.
CLIENT = f"""
import random, socket
chance = random.Random(1)
for size in [0, 1, 8972] + [chance.randrange(8973) for _ in range({DATAGRAMS} - 3)]:
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.settimeout(60)
        message = chance.randbytes(size)
        client.sendto(b"for another port", ("192.0.2.2", 8))
        client.sendto(message, ("192.0.2.2", 7))
        assert client.recvfrom(9000) == (message, ("192.0.2.2", 7))
"""


@pytest.mark.parametrize("options", [[], ["--device", PCI], ["--stock"]],
                         ids=["ours", "ours-on-vfio", "stock"])
def test_datagrams_of_any_size_come_back(netns, build, options):
    shell(netns, """
        ip tuntap add tap0 mode tap
        ip address add 192.0.2.1/24 dev tap0
        ip link set tap0 mtu 9000 up""")
    server = netns.start(build / "examples/udp_echo", PCI, "192.0.2.2", 7, DATAGRAMS,
                         options=["--tap", "tap0", *options]).wait_until("echoing on")
    netns.call(sys.executable, "-c", CLIENT)
    assert f"echoed {DATAGRAMS} datagrams" in server.wait().stdout
