# SPDX-License-Identifier: MIT
"""Cards that find each other by ARP and neighbor discovery, and a port that is slow to come up.

Behind the emulated /dev/vfio, as on a real card, the driver cannot ask the fabric's directory.
"""
import json
import re
import subprocess

import pytest

from connected import received

VFIO = ["--device", "0000:ff:00.0", "--link", "roce"]
SIZE, COUNT = 4096, 20


def ping_pong(netns, server, client, index=0):
    command = ["ibv_rc_pingpong", "-c", "-e", "-g", index, "-s", SIZE, "-n", COUNT]
    first = netns.start(*command, options=server).wait_listening()
    second = netns.run(*command, "127.0.0.1", options=client, check=False)
    return first, second


def assert_carried(sides):
    for side in sides:
        assert f"{2 * SIZE * COUNT} bytes in" in side.wait().stdout
        assert "invalid data" not in side.stdout and side.stderr == ""


def tshark(capture, where, *names):
    lines = subprocess.run(
        ["tshark", "-r", capture, "-Y", where, "-T", "fields", *(f"-e{name}" for name in names)],
        check=True, capture_output=True, text=True).stdout.splitlines()
    return {tuple(line.split("\t")) for line in lines}


@pytest.mark.parametrize("prefix", ["192.0.2.", "2001:db8::"])
def test_two_virtual_functions_need_only_their_addresses(netns, prefix):
    assert_carried(ping_pong(netns, *([*VFIO, "--fault", "vf", "--address", f"{prefix}{host}"]
                                      for host in (1, 2))))


def test_the_wire_has_the_mac_vlan_and_tos_and_a_far_peer_is_behind_the_gateway(netns, tmp_path):
    """Each card has an address on the link, by which it is the other's gateway."""
    def options(me, peer):
        return [*VFIO, f"--address=198.51.100.{me}/32,192.0.2.{me}", f"--gateway=192.0.2.{peer}",
                f"--mac=02:00:5e:00:53:0{me}", "--vlan=7", "--tos=0x68", f"--pcap={tmp_path}/pcap"]

    assert_carried(ping_pong(netns, options(1, 2), options(2, 1)))
    seen = tshark(tmp_path / "pcap", "udp || (arp.opcode == 1 && !arp.isgratuitous)", "vlan.id",
                  "eth.src", "eth.dst", "ip.dsfield", "arp.dst.proto_ipv4")
    macs = "02:00:5e:00:53:01", "02:00:5e:00:53:02"
    asked = {row for row in seen if row[4]}
    assert seen - asked == {("7", *macs, "0x68", ""), ("7", *macs[::-1], "0x68", "")}
    assert asked and {row[4] for row in asked} <= {"192.0.2.1", "192.0.2.2"}


def test_a_card_with_another_mac_is_found_on_the_fabric(netns):
    assert_carried(ping_pong(netns, ["--link=roce", "--address=192.0.2.1", "--mac=020000000a01"],
                             ["--link=roce", "--address=192.0.2.2"]))


@pytest.mark.parametrize("link", ["ib", "roce"])
def test_a_program_finds_the_port_active_though_its_link_trains_slowly(netns, tmp_path, link):
    options = ["--link", link, "--fault", "link-delay-ms=1500", "--stats", tmp_path / "stats"]
    netns.pair("ib_write_bw", "-F", "-n", 100, "-s", 4096, options=options)
    assert received(tmp_path / "stats")[-1] >= 100 * 4096


def test_a_port_that_stays_down_opens_in_the_end_and_the_wait_is_explained(bareverbs):
    job = bareverbs.run("ibv_devinfo", options=["--fault=port-init", "--link-wait-ms=2100"])
    assert "PORT_INIT" in job.stdout
    assert re.fullmatch(r".*2100 ms \(--link-wait-ms\).*no subnet manager.*\n", job.stderr)


def test_reading_a_guid_does_not_wait(bareverbs):
    job = bareverbs.run("ibv_devices", options=["--fault=link-down", "--link-wait-ms=86400000"])
    assert "model0" in job.stdout


@pytest.mark.parametrize("fault", ["vf", "l2-table"])
@pytest.mark.parametrize("mtu, roce", [(1500, 1024), (9000, 4096)])
def test_the_mtu_sets_that_of_roce(bareverbs, fault, mtu, roce):
    job = bareverbs.run("ibv_devinfo", options=["--link=roce", "--fault", fault, "--mtu", mtu])
    assert re.search(rf"active_mtu:\s+{roce} ", job.stdout)


@pytest.mark.parametrize("device, address, mtu", [("model", "192.0.2.1", 1024),
                                                  ("0000:ff:00.0", "192.0.2.2", 4096)])
def test_each_card_takes_the_settings_that_name_it(bareverbs, device, address, mtu):
    job = bareverbs.run("ibv_devinfo", "-v", options=[
        "--device", device, "--link=roce", "--address=192.0.2.1@model0",
        "--address=192.0.2.2@vfio0,2001:db8::3@ff:00.0,192.0.2.4@3b:00.0",
        "--mtu=9000@vfio0,1500"])
    assert set(re.findall(r"192\.0\.2\.\d|2001:db8::3", job.stdout)) == {address, "2001:db8::3"}
    assert re.search(rf"active_mtu:\s+{mtu} ", job.stdout)


@pytest.mark.parametrize("option, value", [
    ("--mtu", "9k"), ("--mtu", "68"), ("--vlan", "4095"), ("--tos", "-1"), ("--link-wait-ms", "x"),
    ("--mac", "01:00:5e:00:00:01"), ("--mac", "02:00"), ("--gateway", "192.0.2.0/24"),
    ("--address", "192.0.2.1@")])
def test_a_mistyped_option_is_quoted(bareverbs, option, value):
    job = bareverbs.cli("run", option, value, "--", "true", check=False)
    assert job.returncode and option in job.stderr and f'"{value}"' in job.stderr


def test_an_mtu_beyond_the_port_fails_the_open(bareverbs):
    job = bareverbs.run("ibv_devinfo", options=["--link=roce", "--mtu=20000"], check=False)
    assert job.returncode and "the port takes at most" in job.stderr


def test_info_shows_the_mac_that_a_virtual_function_was_given(bareverbs):
    port = json.loads(bareverbs.cli("info", *VFIO, "--fault=vf,link-delay-ms=100", "--mtu=9000",
                                    "--json").stdout)["port"]
    assert (port["state"], port["mac_source"], port["mtu"]) == ("active", "invented", 9000)
    assert int(port["mac"][:2], 16) & 3 == 2 and port["node_guid"] != "0000:0000:0000:0000"


def test_the_selftest_sends_a_frame_and_finds_the_gateway(bareverbs):
    bareverbs.start("stdbuf", "-oL", "ibv_asyncwatch", options=[
        "--link=roce", "--address=192.0.2.1"]).wait_until("async event FD")
    report = json.loads(bareverbs.cli(
        "selftest", *VFIO, "--fabric", bareverbs.fabric, "--fault=vf", "--address=192.0.2.2",
        "--gateway=192.0.2.1", "--json").stdout)
    assert [(step["name"], step["result"]) for step in report["steps"]
            if step["phase"] == "network"] == [("announce the port's addresses", "ok"),
                                               ("find the gateway", "ok")]
