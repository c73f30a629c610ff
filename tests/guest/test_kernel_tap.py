# SPDX-License-Identifier: MIT
"""Linux's mlx5e on a modelled virtual function whose cable is a TAP device, to the host's kernel.

The host checks each checksum that the model fills in, and tshark does so again.
"""
import sys

ECHO = """
import socket
with socket.create_server(("", 7000)) as server, server.accept()[0] as peer:
    peer.sendall(b"".join(iter(lambda: peer.recv(1 << 16), b"")))
"""

TRAFFIC = """
    ip address add 192.0.2.2/24 dev eth0
    /run/guest/busybox ping -A -c 3 -w 60 192.0.2.1
    head -c 1M /dev/urandom >/run/data
    /run/guest/busybox nc 192.0.2.1 7000 </run/data | cmp - /run/data
    ethtool -S eth0 | grep 'tx_tso_packets: [1-9]'
"""


def test_the_host_answers_the_guest(netns, boot, tmp_path):
    capture = tmp_path / "tap.pcap"
    netns.call("sh", "-ec", "PATH=$PATH:/usr/sbin; ip tuntap add tap0 mode tap; "
               "ip address add 192.0.2.1/24 dev tap0; ip link set tap0 up")
    netns.spawn(sys.executable, "-c", ECHO).wait_listening()
    guest = boot(["--tap=tap0", "--fault=vf", f"--pcap={capture}"], driver="kernel",
                 prefix=netns.prefix, kernel_options=["iommu=pt"], cpus=1)
    guest.shell(TRAFFIC)
    assert [line for line in guest.complaints() if "mlx5" in line] == []

    # The kernel calls an address that it made up type 1.
    shown = guest.shell("cd /sys/class/net/eth0; cat device/device addr_assign_type").stdout
    assert shown.split() == ["0x101e", "1"]
    guest.halt()

    # A status of 1 is a good checksum.
    rows = netns.call("tshark", "-r", capture, "-o", "ip.check_checksum:TRUE", "-o",
                      "tcp.check_checksum:TRUE", "-Y", "tcp && ip.src == 192.0.2.2", "-T", "fields",
                      "-e", "ip.checksum.status", "-e", "tcp.checksum.status").stdout.splitlines()
    assert len(rows) > 700 and set(rows) == {"1\t1"}
