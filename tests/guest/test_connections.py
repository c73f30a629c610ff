# SPDX-License-Identifier: MIT
"""Linux as the peer of our connection manager: over Soft-RoCE, and over mlx5_ib on the fabric."""
import ipaddress
import re

import pytest

from connected import received, wait_bound
from machine import CLI

SETUP = """
    modprobe -a rdma_ucm ib_ipoib rdma_rxe veth crc32_generic
    ip address add 198.51.100.1/24 dev ib0
    ip link set ib0 up
    ip netns add card
    ip link add soft mtu 4200 type veth peer name cable mtu 4200 netns card
    ip address add 192.0.2.1/24 dev soft
    ip address add 2001:db8::1/64 dev soft nodad
    ip link set soft up
    ip -n card address add 192.0.2.2/24 dev cable
    ip -n card address add 2001:db8::2/64 dev cable nodad
    ip -n card link set cable up
    rdma link add rxe0 type rxe netdev soft
    until grep -q 1 /sys/class/net/ib0/carrier; do sleep 0.1; done
"""
LINUX_ON_IB, US_ON_IB = "198.51.100.1", "198.51.100.2"
RPING = ["rping", "-V", "-C", "10", "-S", "9000"]
HANDSHAKE = ["ConnectRequest", "ConnectReply", "ReadyToUse", "DisconnectRequest"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def guest(boot, shared):
    machine = boot(driver="kernel", shares=[shared])
    machine.shell(SETUP)
    return machine


@pytest.fixture
def record(shared, request):
    """The options that make our card keep a capture and its counters, and the stem of both."""
    stem = shared / re.sub(r"\W", "_", request.node.name)
    return ["--pcap", f"{stem}.pcap", "--stats", f"{stem}.stats"], stem


def on_cable(guest, options, *command):
    return guest.spawn("ip", "netns", "exec", "card", CLI, "run", "--netdev", "cable", *options,
                       "--", *command)


def linux_server(guest, *command):
    server = guest.spawn(*command)
    return server.wait_until(lambda: "LISTEN" in guest.call("rdma", "resource", "show",
                                                            "cm_id").stdout)


def judge(host, stem, least, messages):
    assert received(stem.with_suffix(".stats"))[0] >= least
    text = host.call("tshark", "-r", stem.with_suffix(".pcap"), "-Y", "infiniband.mad").stdout
    assert [name for name in messages if name not in text] == [] and "Malformed" not in text


@pytest.mark.parametrize("linux", ["192.0.2.1", "2001:db8::1"])
def test_we_call_soft_roce(guest, bareverbs, record, linux):
    server = linux_server(guest, *RPING, "-s", "-a", linux)
    on_cable(guest, record[0], *RPING, "-c", "-a", linux).wait()
    server.wait()
    judge(bareverbs, record[1], 90_000, HANDSHAKE)


@pytest.mark.parametrize("ours", ["192.0.2.2", "2001:db8::2"])
def test_soft_roce_calls_us(guest, bareverbs, record, ours):
    server = on_cable(guest, [*record[0], "--trace"], *RPING, "-s", "-a", ours)
    server.wait_until("cm: listening")
    refused = guest.call(*RPING, "-c", "-a", ours, "-p", "9", check=False)
    assert "RDMA_CM_EVENT_REJECTED, error 8" in refused.stderr
    guest.call(*RPING, "-c", "-a", ours)
    server.wait()
    judge(bareverbs, record[1], 90_000, [*HANDSHAKE, "ConnectReject"])


def test_datagram_services_are_resolved_both_ways(guest, bareverbs, record):
    server = linux_server(guest, "udaddy")
    on_cable(guest, record[0], "udaddy", "-s", "192.0.2.1").wait()
    server.wait()
    server = on_cable(guest, [*record[0], "--trace"], "udaddy").wait_until("cm: listening")
    guest.call("udaddy", "-s", "192.0.2.2")
    server.wait()
    judge(bareverbs, record[1], 1000, ["ServiceIDResReq"])


def test_we_call_mlx5_ib_by_way_of_the_subnet_administrator(guest, bareverbs, record):
    gid = guest.shell("cat /sys/class/infiniband/mlx5_0/ports/1/gids/0").stdout.strip()
    server = linux_server(guest, *RPING, "-s", "-a", LINUX_ON_IB)
    bareverbs.run(*RPING, "-c", "-a", LINUX_ON_IB, options=[
        *record[0], "--fabric", guest.fabric, "--address", US_ON_IB,
        "--neighbor", f"{LINUX_ON_IB}={gid}"])
    server.wait()
    judge(bareverbs, record[1], 90_000, [*HANDSHAKE, "PathRecord"])


def test_mlx5_ib_calls_us(guest, bareverbs, record):
    server = wait_bound(bareverbs.start(*RPING, "-s", "-a", US_ON_IB, options=[
        *record[0], "--fabric", guest.fabric, "--address", US_ON_IB, "--trace"]))
    gid = ipaddress.ip_address(re.search(r"at GID (\S+)", server.stderr)[1]).packed.hex(":")
    guest.shell(f"ip neighbor replace {US_ON_IB} lladdr 00:00:00:01:{gid} dev ib0")
    guest.call(*RPING, "-c", "-a", US_ON_IB)
    server.wait()
    judge(bareverbs, record[1], 90_000, HANDSHAKE)
