# SPDX-License-Identifier: MIT
"""Who reaches whom between processes: by GID index, by IP address, and in multicast groups."""
import pytest

from network import INTERFACE, cable, counters, ipv4

COUNT = 2000  # more than a ring of the fabric holds


def exchange(build, side, folder, *flags):
    return [build / "tests/support/exchange", "--folder", folder, "--side", side, "--ops", "send",
            *flags]


def meet(hosts, build, tmp_path, options, *flags):
    stats = tmp_path / "stats"
    jobs = [host.start(*exchange(build, side, tmp_path, *flags), options=[*own, "--stats", stats])
            for host, side, own in zip(hosts, ("server", "client"), options)]
    for job in jobs:
        assert "exchange: ok" in job.wait().stdout
    assert len(counters(stats)) == 2


@pytest.mark.parametrize("index", [0, 1, 3])
def test_the_usual_gid_indexes_reach_a_peer_on_the_fabric(bareverbs, build, tmp_path, index):
    meet([bareverbs] * 2, build, tmp_path, [["--link", "roce"]] * 2, "--gid-index", index)


@pytest.mark.parametrize("index", [0, 1, 3])
def test_they_do_on_an_interface_with_one_address(netns, build, tmp_path, index):
    meet([netns] * 2, build, tmp_path, [["--netdev", f"127.0.0.{n}"] for n in (2, 3)],
         "--gid-index", index)


def test_index_3_is_ipv4_on_an_interface_with_both_families(netns):
    near, _ = cable(netns)
    gid = near.run("cat", "/sys/class/infiniband/model0/ports/1/gids/3",
                   "/sys/class/infiniband/model0/ports/1/gid_attrs/types/3",
                   "/sys/class/infiniband/model0/ports/1/gid_attrs/ndevs/3",
                   options=["--netdev", INTERFACE])
    assert ipv4(0) == "192.0.2.10"
    assert gid.stdout.splitlines() == ["0000:" * 5 + "ffff:c000:020a", "RoCE v2", INTERFACE]


@pytest.mark.parametrize("addresses", [("192.0.2.1/24", "192.0.2.2/24"),
                                       ("2001:db8::1", "2001:db8:1::1")], ids=["ipv4", "ipv6"])
def test_cards_with_addresses_need_no_neighbor(bareverbs, build, tmp_path, addresses):
    meet([bareverbs] * 2, build, tmp_path,
         [["--link", "roce", "--address", address] for address in addresses], "--gid-index", 0)


@pytest.mark.parametrize("link, gid, other, index", [
    ("ib", "ff12::1", "ff12::2", 0),
    ("roce", "::ffff:239.1.2.3", "::ffff:239.129.2.3", 3),  # two groups with one MAC
    ("roce", "ff0e::1", "ff0e::2", 1),
], ids=["ib", "roce-v2", "roce-v1"])
def test_every_member_of_a_group_gets_every_packet(bareverbs, build, link, gid, other, index):
    def member(group, role):
        return bareverbs.start(build / "tests/support/group", group, COUNT, role, index,
                               options=["--link", link])

    receivers = [member(group, "receive").wait_until("attached") for group in (gid, gid, other)]

    # The last receiver would end here, if it took the first group's packets.
    member(gid, "send").wait()
    assert receivers[-1].returncode is None
    member(other, "send").wait()
    for receiver in receivers:
        assert f"{COUNT} verified" in receiver.wait().stdout


@pytest.mark.parametrize("gid, index", [("::ffff:239.1.2.3", 0), ("ff0e::1234", 1)],
                         ids=["ipv4", "ipv6"])
def test_a_group_spans_a_network(netns, build, gid, index):
    def member(namespace, role):
        # Few enough for any socket's buffer.
        return namespace.start(build / "tests/support/group", gid, 20, role, index,
                               options=["--netdev", INTERFACE])

    near, far = cable(netns)
    receivers = [member(far, "receive").wait_until("attached")]
    if index == 0:  # only IPv4 has a second address on each side
        receivers.append(member(near, "receive").wait_until("attached"))
    member(near, "send").wait()
    for receiver in receivers:
        assert "20 verified" in receiver.wait().stdout
