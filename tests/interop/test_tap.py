# SPDX-License-Identifier: MIT
"""Modelled cards whose cables are TAP devices, on a bridge of the host's kernel."""
import json
import zlib

import pytest

from network import bridge_taps, shell

ADDRESSES = {"ipv4": ["192.0.2.1", "192.0.2.2"], "ipv6": ["2001:db8::1", "2001:db8::2"]}


def mac_of(tap):
    return (b"\x02\xbc" + zlib.crc32(tap.encode()).to_bytes(4, "big")).hex(":")


@pytest.fixture
def bridge(netns):
    bridge_taps(netns)
    return netns


@pytest.mark.parametrize("family", ADDRESSES)
def test_roce_crosses_a_bridge(bridge, build, tmp_path, family):
    addresses = ADDRESSES[family]
    sides = [
        bridge.start(build / "tests/support/exchange", "--folder", tmp_path, "--side", name,
                     "--ops", "send,write,read,atomic", "--size", 30001, "--mtu", 4096,
                     options=["--tap", f"tap{side}", "--address", addresses[side], "--neighbor",
                              f"{addresses[1 - side]}={mac_of(f'tap{1 - side}')}"])
        for side, name in enumerate(["server", "client"])]
    for side in sides:
        assert "exchange: ok" in side.wait().stdout
    for tap in ("tap0", "tap1"):
        (link,) = json.loads(shell(bridge, f"ip --json -s link show {tap}"))
        assert link["stats64"]["rx"]["bytes"] > 3 * 30001


@pytest.mark.parametrize("options, words", [
    (["--tap", "tap7"], "ip tuntap add tap7 mode tap"),
    (["--tap", "lo"], "not a TAP device"),
    (["--tap", "tap0", "--link", "ib"], "drop"),
    (["--tap", "tap0", "--netdev", "lo"], "one cable"),
])
def test_a_cable_that_cannot_be_is_refused(bridge, tmp_path, options, words):
    done = bridge.cli("serve", "--socket", tmp_path / "card", *options, check=False)
    assert done.returncode and words in done.stderr


def test_a_tap_serves_one_card(bridge, build, tmp_path):
    serve = ["serve", "--tap", "tap0", "--socket"]
    bridge.spawn(build / "cli/bareverbs", *serve, tmp_path / "first").wait_until("listening on")
    assert "already has a card" in bridge.cli(*serve, tmp_path / "second", check=False).stderr
