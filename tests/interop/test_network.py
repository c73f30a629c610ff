# SPDX-License-Identifier: MIT
"""Modelled cards in different network namespaces: on a cable, on the fabric, and in captures."""
import random
import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

from network import INTERFACE, cable, counters, ipv4, shell

NETDEV = ["--netdev", INTERFACE]

# Enough to get two programs going, and too little for them to finish.
AFTER_A_WHILE = "quota over 100 kbytes"


class Exchange:
    """Two programs that send each other data by every operation, and compare every byte."""

    def __init__(self, build, folder, sides, *arguments, options=(NETDEV, NETDEV)):
        meeting = tempfile.mkdtemp(dir=folder)
        self.stats = [Path(f"{meeting}.{side}") for side in range(2)]
        self.programs = [
            sides[side].start(build / "tests/support/exchange", "--folder", meeting, "--side", name,
                              *arguments, options=options[side],
                              env={"BAREVERBS_STATS": self.stats[side]})
            for side, name in enumerate(["server", "client"])]

    def finish(self):
        """The counters of both cards."""
        for program in self.programs:
            assert "exchange: ok" in program.wait().stdout
        return [counters(path)[0] for path in self.stats]


@pytest.fixture
def exchange(build, tmp_path):
    return lambda *arguments, **keywords: Exchange(build, tmp_path, *arguments, **keywords)


def drop_arrivals(namespace, condition):
    shell(namespace, f"""nft '
        add table inet test
        add chain inet test in {{ type filter hook input priority 0; }}
        add rule inet test in udp dport 4791 {condition} counter drop'""")


def has_dropped(namespace):
    return "counter packets 0 " not in shell(namespace, "nft list ruleset")


def heal(namespace):
    shell(namespace, "nft delete table inet test")


def decode(host, capture, *fields):
    """What tshark makes of each packet. The payload is ours, so it is not to guess at that."""
    guesses = ["rpcordma", "smb_direct", "iser", "nvme-rdma", "smc", "lnet", "infiniband_sdp",
               "fcoib", "infiniband.eoib"]
    off = [word for name in guesses for word in ("--disable-protocol", name)]
    off += ["--disable-heuristic", "eth_over_ib", "-o", "ip.check_checksum:TRUE"]
    columns = [word for field in (*fields, "_ws.expert.message") for word in ("-e", field)]
    output = host.call("tshark", "-n", "-r", capture, *off, "-T", "fields", *columns).stdout
    rows = [line.split("\t") for line in output.splitlines()]
    assert rows and not [row for row in rows if row[-1]], "tshark complains"
    return [row[:-1] for row in rows]


def frames(capture):
    with closing(RawPcapReader(str(capture))) as reader:
        return [frame for frame, _ in reader]


def assert_scapy_agrees(some_frames):
    assert some_frames
    for frame in some_frames:
        packet = Ether(frame)
        packet[BTH].icrc = None
        assert bytes(packet)[-4:] == frame[-4:]


@pytest.mark.parametrize("gid_index", [0, 1], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("transport", ["rc", "uc", "ud"])
def test_data_crosses_a_cable(netns, exchange, transport, gid_index):
    sides = cable(netns)
    for card in exchange(sides, "--transport", transport, "--gid-index", gid_index).finish():
        assert card["rx_bytes"] >= 16 * 1024
        assert card["wire_bad_icrc"] == card["wire_malformed"] == card["wire_dropped"] == 0


def test_a_fast_sender_does_not_overrun_the_socket(netns, exchange):
    sides = cable(netns, mtu=9000, offload=False)
    exchange(sides, "--size", 16 << 20, "--count", 2, "--ops", "write,read").finish()
    for side in sides:
        names, values = [line.split() for line in shell(side, "cat /proc/net/snmp").splitlines()
                         if line.startswith("Udp:")]
        udp = dict(zip(names, values))
        assert int(udp["InDatagrams"]) > 1000 and udp["RcvbufErrors"] == "0"


def test_a_path_mtu_above_the_ports_fails_only_long_messages(netns, exchange):
    sides = cable(netns, mtu=1500)
    exchange(sides, "--mtu", 4096, "--size", 1024).finish()
    run = exchange(sides, "--mtu", 4096, "--size", 1025, "--ops", "write", "--ack-timeout", 16,
                   "--retries", 1, "--timeout", 20)
    assert any("retry counter exceeded" in program.wait(check=False).output
               for program in run.programs)


def test_two_cards_on_one_interface_take_an_address_each(netns, exchange):
    side, _ = cable(netns)
    exchange((side, side)).finish()


def test_a_card_listens_nowhere_unless_asked(netns):
    script = ("from pyverbs.device import Context; import os; card = Context(name='model0'); "
              "os.system('ss --no-header --all --numeric --udp --tcp')")
    cable(netns)
    assert netns.run(sys.executable, "-c", script, options=["--link", "roce"]).stdout == ""
    assert f"{ipv4(0)}:4791" in netns.run(sys.executable, "-c", script, options=NETDEV).stdout


def test_rc_is_right_at_one_percent_loss(netns, exchange):
    sides = cable(netns, offload=False)
    for side in sides:
        drop_arrivals(side, "numgen random mod 100 == 0")
    cards = exchange(sides, "--count", 64, "--ack-timeout", 16, "--retries", 7).finish()
    assert all(map(has_dropped, sides))
    assert all(card["retransmissions"] for card in cards)


def test_rc_outlasts_a_short_partition(netns, exchange):
    sides = cable(netns)
    for side in sides:
        drop_arrivals(side, AFTER_A_WHILE)
    run = exchange(sides, "--count", 64, "--retries", 7)
    run.programs[0].wait_until(lambda: any(map(has_dropped, sides)))
    time.sleep(1.2)  # so that a retry is lost too
    for side in sides:
        heal(side)
    assert any(card["retransmissions"] for card in run.finish())


def hostile_packets(replays):
    """For the first side's card: what it was sent before, as it was and mangled, and inventions."""
    rng = random.Random(1)
    ip = IP(src=ipv4(1), dst=ipv4(0)) / UDP(sport=50000, dport=4791)
    for frame in replays:
        packet = Ether(frame)[IP]
        payload = bytes(packet[BTH])
        yield packet
        packet[UDP].remove_payload()
        packet.len = packet.chksum = packet[UDP].len = None
        yield packet / payload[:rng.randrange(len(payload))]
        yield packet / (payload[:-1] + bytes([payload[-1] ^ 1]))
    for opcode in range(256):
        yield ip / BTH(opcode=opcode, dqpn=0xabcdef) / rng.randbytes(4 * rng.randrange(12))
    for size in (0, 1, 12, 15, 16, 64, 4164, 4168, 8000):
        yield ip / rng.randbytes(size)


SEND_RAW = """
import socket, sys
raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
for line in open(sys.argv[1]):
    raw.sendto(bytes.fromhex(line), (sys.argv[2], 0))
"""


def test_hostile_packets_are_counted_and_do_no_harm(netns, exchange, tmp_path):
    sides = cable(netns, mtu=9000)
    capture, packets = tmp_path / "seen.pcap", tmp_path / "packets"
    drop_arrivals(sides[1], AFTER_A_WHILE)  # holds the programs in mid-transfer
    run = exchange(sides, "--mtu", 1024, "--ops", "write,read", "--ack-timeout", 19,
                   "--retries", 7, options=([*NETDEV, "--pcap", capture], NETDEV))

    def arrivals():
        return [frame for frame in frames(capture) if IP(frame[14:34]).dst == ipv4(0)][:20]

    run.programs[0].wait_until(lambda: has_dropped(sides[1]) and len(arrivals()) == 20)
    packets.write_text("\n".join(bytes(packet).hex() for packet in hostile_packets(arrivals())))
    sides[1].call(sys.executable, "-c", SEND_RAW, packets, ipv4(0))
    heal(sides[1])
    card, _ = run.finish()
    assert card["wire_malformed"] >= 6 and card["wire_bad_icrc"] >= 20
    assert card["rx_malformed"] + card["rx_misaddressed"] >= 256
    assert card["rx_duplicates"]


@pytest.mark.parametrize("wire", ["fabric", "cable"])
def test_a_killed_peer_gives_retry_exceeded_and_the_next_run_works(netns, exchange, wire):
    sides = cable(netns)
    options = NETDEV if wire == "cable" else []
    command = ["stdbuf", "-oL", "ib_write_bw", "-F", "--run_infinitely", "-D", "1", "-u", "16"]
    server = sides[0].start(*command, options=options).wait_listening()
    client = sides[1].start(*command, ipv4(0), options=options).wait_until("#bytes")
    server.send_signal(signal.SIGKILL)
    assert "Failed status 12" in client.wait(check=False).output  # IBV_WC_RETRY_EXC_ERR
    exchange(sides, options=(options, options)).finish()
    assert not list(Path("/dev/shm").glob(f"*{netns.fabric}*"))


def test_the_icrc_on_the_cable_is_the_one_that_scapy_computes(netns, exchange, tmp_path):
    sides = cable(netns, offload=False)
    capture = tmp_path / "cable.pcap"
    sniffer = netns.spawn("dumpcap", "-q", "-P", "-i", INTERFACE, "-f", "udp port 4791", "-c", 150,
                          "-w", capture).wait_until("File:")
    exchange(sides).finish()
    sniffer.wait()
    assert_scapy_agrees(frames(capture))
    rows = decode(netns, capture, "ip.id", "infiniband.bth.opcode")
    assert all(opcode for _, opcode in rows)
    assert any(int(number, 16) > 1 for number, _ in rows), "the kernel cut up no message"


# Every opcode of RC that an exchange uses: sends, writes, reads, acknowledgements and atomics.
RC_OPCODES = {0, 1, 6, 7, 12, 13, 14, 15, 17, 18, 20}


@pytest.mark.parametrize("options, arguments, protocol", [
    (["--link", "ib"], [], "erf:infiniband"),
    (["--link", "roce"], [], "eth:ethertype:"),
    (NETDEV, ["--gid-index", 0], "eth:ethertype:ip:udp:infiniband"),
    (NETDEV, ["--gid-index", 1], "eth:ethertype:ipv6:udp:infiniband"),
], ids=["ib", "roce", "ipv4", "ipv6"])
def test_a_shared_capture_has_each_packet_once(netns, exchange, tmp_path, options, arguments,
                                               protocol):
    sides, capture = cable(netns), tmp_path / "both.pcap"
    options = [*options, "--pcap", capture]
    cards = [card for transport in ("rc", "uc", "ud") for card in exchange(
        sides, "--transport", transport, "--count", 2, *arguments,
        options=(options, options)).finish()]
    rows = decode(netns, capture, "frame.protocols", "infiniband.bth.opcode")
    assert len(rows) == sum(card["tx_packets"] for card in cards)
    assert all(protocols.startswith(protocol) for protocols, _ in rows)
    assert RC_OPCODES <= {int(opcode) for _, opcode in rows}
    if ":ip:" in protocol:
        assert_scapy_agrees(frames(capture))
