# SPDX-License-Identifier: MIT
"""Two network namespaces on one cable, and the model's counters."""
import json
import os
from pathlib import Path
from typing import Any

INTERFACE = "cable"
ADMIN = {"PATH": os.environ["PATH"] + ":/usr/sbin"}


def shell(namespace: Any, script: str) -> str:
    return str(namespace.call("sh", "-ec", script, env=ADMIN).stdout)


def ipv4(side: int, number: int = 0) -> str:
    return f"192.0.2.{10 * (side + 1) + number}"


def ipv6(side: int) -> str:
    return f"2001:db8::{side + 1}"


def cable(first: Any, mtu: int = 1500, offload: bool = True) -> tuple[Any, Any]:
    """Joins `first` to a new namespace. Each gets two IPv4 addresses and one of IPv6. Without
    `offload` the cable carries single packets, as a real one does."""
    sides = first, first.another()
    shell(first, f"ip link add {INTERFACE} type veth peer name {INTERFACE} netns {sides[1].pid}")
    for side, namespace in enumerate(sides):
        shell(namespace, f"""
            ip link set {INTERFACE} mtu {mtu} {"" if offload else "gso_max_segs 1"} up
            ip address add {ipv4(side)}/24 dev {INTERFACE}
            ip address add {ipv4(side, 1)}/24 dev {INTERFACE}
            ip address add {ipv6(side)}/64 dev {INTERFACE} nodad""")
    return sides


def counters(path: Path) -> list[dict[str, int]]:
    """Those of each card in a BAREVERBS_STATS file that sent or received anything."""
    cards = [json.loads(line) for line in path.read_text().splitlines()]
    return [card for card in cards if card["tx_packets"] or card["rx_packets"]]


def bridge_taps(netns: Any) -> None:
    """Makes tap0 and tap1, joined by a bridge."""
    shell(netns, """
        ip link add bridge type bridge
        ip link set bridge up
        for tap in tap0 tap1; do
            ip tuntap add $tap mode tap
            ip link set $tap mtu 4200 master bridge up
        done""")
