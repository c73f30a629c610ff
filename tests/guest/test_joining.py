# SPDX-License-Identifier: MIT
"""Our driver on the real vfio-pci meets Linux's mlx5e, and neither is told the other's MAC.

Our card is a virtual function whose link trains slowly, so it starts with no MAC and hears nothing.
"""
import re
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from machine import CARD, CLI


@dataclass
class Network:
    linux: str
    ours: str
    options: list[str]
    mtu: int  # without --mtu, about what the model's port starts with
    vlan: str = ""


PLAIN = Network("192.0.2.1", "192.0.2.2", [], 4200)
JUMBO = Network("198.51.100.1", "198.51.100.2", ["--vlan=7", "--mtu=9000"], 9000, "7")
IPV6 = Network("2001:db8::1", "2001:db8::2", [], 4200)
BEYOND = "203.0.113.1"  # Linux's too, but for us only a gateway leads there

LINUX_UP = f"""
    dmesg --clear
    modprobe -a mlx5_core mlx5_ib ib_uverbs rdma_ucm 8021q
    ethtool --set-ring eth0 rx 256
    echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
    ip link set eth0 mtu 9000 up
    ip link add link eth0 name jumbo mtu 9000 up type vlan id {JUMBO.vlan}
    ip address add {PLAIN.linux}/24 dev eth0
    ip address add {BEYOND}/32 dev eth0
    ip address add {IPV6.linux}/64 dev eth0 nodad
    ip address add {JUMBO.linux}/24 dev jumbo
    until grep -q ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return tmp_path_factory.mktemp("joining") / "wire.pcap"


@pytest.fixture(scope="module")
def guests(boot, capture):
    fabric = f"joining-{uuid.uuid4().hex[:12]}"
    linux = boot(["--link=roce"], fabric, driver="none", kernel_options=["iommu=pt"],
                 memory_mib=1024)
    with ThreadPoolExecutor() as pool:
        ready = pool.submit(linux.shell, LINUX_UP)
        ours = boot(["--link=roce", "--fault=vf,link-delay-ms=300", f"--pcap={capture}"], fabric,
                    driver="vfio", memory_mib=1024)
        ready.result()
    return linux, ours


def start_linux(guests, network, *command):
    return guests[0].spawn(*command)


def start_ours(guests, network, *command):
    return guests[1].spawn(CLI, "run", "--device", CARD, "--address", network.ours,
                           *network.options, "--", *command)


@pytest.fixture
def linux(guests, network):
    """It has forgotten its neighbors, and has the network's MTU."""
    guests[0].shell(f"""
        ip link set eth0 mtu {network.mtu}
        ip link set jumbo mtu {network.mtu}
        ip neighbor flush all""")
    return guests[0]


def meet(guests, network, we_serve, server_command, client_command):
    """A client that comes before the server listens is turned away, and tries again."""
    start_server, start_client = (start_ours, start_linux)[::1 if we_serve else -1]
    server = start_server(guests, network, *server_command)
    if we_serve:
        server.wait_until(lambda: not guests[0].call("/run/guest/busybox", "ping", "-c", 1, "-W", 1,
                                                     network.ours, check=False).returncode)
    else:
        server.wait_until(lambda: "LISTEN" in guests[0].call("rdma", "res", "show", "cm_id").stdout)
    for _ in range(20):
        client = start_client(guests, network, *client_command).wait(check=False)
        if not client.returncode or not we_serve or server.returncode is not None:
            break
    return server.wait(), client.wait()


def each(*networks):
    names = {id(PLAIN): "plain", id(JUMBO): "vlan-mtu-9000", id(IPV6): "ipv6"}
    return pytest.mark.parametrize("network", networks, ids=lambda network: names[id(network)])


both_ways = pytest.mark.parametrize("we_serve", [True, False], ids=["we-serve", "linux-serves"])


@both_ways
@each(PLAIN, IPV6, JUMBO)
def test_rping_verifies_its_data(guests, linux, network, we_serve):
    arguments = ["-a", network.ours if we_serve else network.linux, "-C", 3, "-S", 9000, "-V", "-v"]
    for job in meet(guests, network, we_serve, ["rping", "-s", *arguments],
                    ["rping", "-c", *arguments]):
        assert "rdma-ping-2:" in job.stdout, repr(job)


@both_ways
@each(PLAIN, JUMBO)
def test_ib_write_bw(guests, linux, network, we_serve):
    command = ["ib_write_bw", "-R", "-F", "-n", 50, "-s", 16384]
    _, client = meet(guests, network, we_serve, command,
                     [*command, network.ours if we_serve else network.linux])
    assert re.search(r"^ 16384\s+50\s", client.stdout, re.M), repr(client)
    assert re.search(r"Mtu\s+: 4096\[", client.stdout), repr(client)


@each(PLAIN, IPV6, JUMBO)
def test_the_largest_ping_is_answered(guests, linux, network):
    start_ours(guests, network, "ibv_asyncwatch").wait_until("async event FD")
    size = network.mtu - (48 if ":" in network.ours else 28)
    done = linux.call("/run/guest/busybox", "ping", "-A", "-c", 3, "-w", 60, "-s",
                      size, network.ours)
    assert done.stdout.count(f"{size + 8} bytes from {network.ours}") >= 3


@each(PLAIN)
def test_a_peer_beyond_the_prefix_is_reached_through_the_gateway(guests, linux, network):
    routed = Network(BEYOND, network.ours, ["--gateway", network.linux, "--tos=104"], network.mtu)
    arguments = ["-a", BEYOND, "-C", 3, "-V", "-v"]
    _, client = meet(guests, routed, False, ["rping", "-s", *arguments],
                     ["rping", "-c", *arguments])
    assert "rdma-ping-2:" in client.stdout


def test_tshark_finds_no_bad_packet(guests, capture):
    """Last, for it reads what the tests above have sent."""
    def fields(where, *names):
        return subprocess.run(
            ["tshark", "-r", capture, "-o", "ip.check_checksum:TRUE", "-Y", where, "-T", "fields",
             "--disable-heuristic", "rpcrdma_infiniband", *(f"-e{name}" for name in names)],
            check=True, capture_output=True, text=True).stdout.splitlines()

    assert fields("_ws.malformed || _ws.expert.severity >= error || ip.checksum.status == 0 || "
                  "icmp.checksum.status == 0 || icmpv6.checksum.status == 0", "frame.number") == []
    sent = {tuple(line.split("\t")) for line in fields(
        f"ip.src in {{{PLAIN.ours}, {JUMBO.ours}}}", "ip.src", "vlan.id", "ip.proto")}
    assert sent == {(network.ours, network.vlan, protocol)
                    for network in (PLAIN, JUMBO) for protocol in ("1", "17")}
    assert set(fields(f"ip.dst == {BEYOND}", "ip.dsfield")) == {"0x68"}
    assert fields(f"arp.isgratuitous && arp.src.proto_ipv4 == {JUMBO.ours}", "frame.number")
    assert fields(f"arp.dst.proto_ipv4 == {BEYOND}", "frame.number") == []
    assert guests[0].complaints() == []
