# SPDX-License-Identifier: MIT
"""How rping finds its peer on each kind of network, and what it hears when that peer goes."""
import sys

import pytest

from connected import meet, received, wait_bound
from interop.network import INTERFACE, cable, ipv4, ipv6, shell

HERE = "127.0.0.1"
CONNECT_AND_EXIT = f"""
import ctypes
from pyverbs import cmid, qp
client = cmid.CMID(cmid.AddrInfo(dst="{HERE}", dst_service="7174", port_space=0x106),
                   qp.QPInitAttr(cap=qp.QPCap()))
client.connect()
ctypes.CDLL(None).exit(0)
"""


def server(address=HERE):
    return ["rping", "-s", "-V", "-a", address]


def client(address=HERE, count=10):
    return ["rping", "-c", "-V", "-S", "60", "-a", address, *(["-C", count] if count else [])]


def test_any_address_of_the_machine_will_do(netns):
    shell(netns, "ip address add 192.0.2.7/32 dev lo")
    meet(netns, server("192.0.2.7"), client("192.0.2.7"))
    meet(netns, server("0.0.0.0"), client("192.0.2.7"))


def test_the_address_chooses_between_servers_on_one_port(netns):
    first, second = (wait_bound(netns.start(*server(f"127.0.0.{n}"))) for n in (1, 2))
    netns.run(*client("127.0.0.2"))
    second.wait()
    assert first.returncode is None


@pytest.mark.parametrize("first, second", [(HERE, HERE), ("0.0.0.0", HERE), (HERE, "::")])
def test_a_second_bind_is_refused(netns, first, second):
    wait_bound(netns.start(*server(first)))
    assert "Address already in use" in netns.run(*server(second), check=False).stderr


def test_namespaces_and_fabrics_have_ports_of_their_own(netns):
    jobs = [(netns, []), (netns.another(), []), (netns, ["--fabric", netns.fabric + "-other"])]
    servers = [wait_bound(host.start(*server(), options=options)) for host, options in jobs]
    for number, (host, options) in enumerate(jobs):
        assert all(waiting.returncode is None for waiting in servers[number:])
        host.run(*client(), options=options)
        servers[number].wait()


def test_with_nobody_listening_the_client_is_rejected(netns):
    assert "RDMA_CM_EVENT_REJECTED, error 8" in netns.run(*client(), check=False).stderr


def test_an_address_elsewhere_gets_an_error_that_names_the_cure(netns):
    stderr = netns.run(*client("192.0.2.9"), check=False).stderr
    assert "RDMA_CM_EVENT_ADDR_ERROR" in stderr and "--address" in stderr


def test_a_killed_client_is_disconnected(netns):
    listener = wait_bound(netns.start(*server()))
    netns.start("stdbuf", "-oL", *client(count=None), "-v").wait_until("rdma-ping-1:").end()
    listener.wait_until("DISCONNECT EVENT")


def test_a_peer_that_exits_without_disconnecting_says_so_over_the_network(netns):
    """Off the fabric nothing else would tell. The server runs until it hears."""
    listener = wait_bound(netns.start(*server(), options=["--netdev", HERE]))
    netns.run(sys.executable, "-c", CONNECT_AND_EXIT, options=["--netdev", "127.0.0.2"])
    listener.wait_until("DISCONNECT EVENT")


def test_a_killed_servers_port_is_free_at_once(netns):
    wait_bound(netns.start(*server())).end()
    meet(netns, server(), client())


@pytest.mark.parametrize("family", [ipv4, ipv6])
def test_across_a_network(netns, tmp_path, family):
    """The two ends have different MTUs, and settle on the smaller."""
    sides = cable(netns, mtu=4200)
    shell(sides[0], f"ip link set {INTERFACE} mtu 1500")
    options = ["--netdev", INTERFACE, "--stats", tmp_path / "stats"]
    listener = wait_bound(sides[0].start(*server(family(0)), "-S", "9000", options=options))
    sides[1].run(*client(family(0)), "-S", "9000", options=options)
    listener.wait()
    assert [count >= 90_000 for count in received(tmp_path / "stats")] == [True, True]


def test_between_loopback_addresses_with_a_card_each(netns):
    listener = wait_bound(netns.start(*server(), options=["--netdev", HERE]))
    netns.run(*client(), options=["--netdev", "127.0.0.2"])
    listener.wait()


def test_between_namespaces_on_the_roce_fabric(netns):
    def options(side):
        return ["--link", "roce", "--address", ipv4(side)]
    listener = wait_bound(netns.start(*server("0.0.0.0"), options=options(0)))
    netns.another().run(*client(ipv4(0)), options=options(1))
    listener.wait()


def test_tshark_follows_the_exchange(netns, tmp_path):
    for link in ("ib", "roce"):
        meet(netns, server(), client(), options=["--link", link, "--pcap", tmp_path / link])
        text = netns.call("tshark", "-r", tmp_path / link, "-V", "-Y", "infiniband.mad").stdout
        for words in ("CM ConnectRequest", "CM ConnectReply", "CM ReadyToUse",
                      "CM DisconnectRequest", "Destination Port: 0x1c06",
                      f"IP CM Destination IP: {HERE}"):
            assert words in text
        assert "Malformed" not in text
