# SPDX-License-Identifier: MIT
"""`bareverbs fabric`: seeing running cards, and giving them faults."""
import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from puppet import Puppet

WRITTEN = 64 << 10
GAVE_UP = "transport retry counter exceeded"
LINKS = pytest.mark.parametrize("link", ["ib", "roce"])


class Fabric:
    def __init__(self, host, build):
        self.host, self.build = host, build

    def __call__(self, *words, **keywords):
        return self.host.cli("fabric", "--fabric", self.host.fabric, *words, **keywords)

    def cards(self, *words):
        return json.loads(self("list", *words, "--json").stdout)["cards"]

    def card(self, puppet):
        [card] = self.cards(puppet.pid)
        return card

    def puppet(self, *options, **keywords):
        return Puppet(self.host, self.build, *options, **keywords)

    def pair(self, *options):
        one, other = self.puppet(*options), self.puppet(*options)
        one.connect(other)
        return one, other


@pytest.fixture
def fabric(bareverbs, build):
    return Fabric(bareverbs, build)


def test_an_empty_fabric_says_so_and_leaves_no_file(fabric):
    assert "No modelled card" in fabric().stdout and fabric.cards() == []
    fabric("heal")
    watch = fabric.host.spawn(fabric.build / "cli/bareverbs", "fabric", "watch", "--fabric",
                              fabric.host.fabric, "--interval-ms", 10).wait_until("CARD")
    watch.send_signal(signal.SIGTERM)
    assert watch.wait(check=False).returncode == -signal.SIGTERM
    assert not list(Path("/dev/shm").glob(f"*{fabric.host.fabric}*"))


def test_the_list_has_each_cards_process_addresses_and_counters(fabric):
    one, other = fabric.pair()
    third = fabric.puppet("--link", "roce", "--address", "10.9.0.3/24", "--fault", "loss=5%,seed=7")
    assert one("write") == "success"
    cards = {card["pid"]: card for card in fabric.cards()}
    assert set(cards) == {one.pid, other.pid, third.pid}
    sender, receiver, ethernet = (cards[puppet.pid] for puppet in (one, other, third))

    # A puppet's card begins with its GID and its QP's number, and the LID follows.
    assert sender["lid"] == int.from_bytes(bytes.fromhex(one.card)[20:22], "little")
    assert sender["guid"].replace(":", "") == one.card[16:32]
    assert (sender["program"], sender["device"], sender["state"]) == ("puppet", "model0", "active")
    assert WRITTEN < sender["counters"]["tx_bytes"] == receiver["counters"]["rx_bytes"]
    assert ethernet["link"] == "roce" and "10.9.0.3" in ethernet["addresses"]
    assert ethernet["faults"] == ["seed=7", "loss=0.05"]
    assert [card["pid"] for card in fabric.cards("--link", "roce")] == [third.pid]
    assert re.search(rf"^{one.pid}/model0 +puppet +active +ib +lid:{sender['lid']} +"
                     rf"{sender['counters']['tx_packets']} ", fabric().stdout, re.M)

    for name in (ethernet["card"], "10.9.0.3", ethernet["mac"].upper(), ethernet["guid"]):
        assert [card["pid"] for card in fabric.cards(name)] == [third.pid]
    assert len(fabric.cards(f"lid:{sender['lid']},{receiver['addresses'][0]}")) == 2
    assert len(fabric.cards("puppet")) == len(fabric.cards("model0")) == 3

    other.process.end()
    assert {card["pid"] for card in fabric.cards()} == {one.pid, third.pid}


def test_the_pid_of_a_wrapper_names_the_cards_below_it(fabric):
    wrapped, _ = fabric.puppet("--require-traffic"), fabric.puppet()
    assert fabric.card(wrapped)["pid"] not in (wrapped.pid, _.pid)


def test_cards_can_be_several_words(fabric):
    one, other, third = (fabric.puppet() for _ in range(3))
    fabric("fault", one.pid, f"{other.pid}/model0", "link-down", "loss=1")
    assert [card["faults"] for card in fabric.cards(one.pid, other.pid)] == [
        ["link-down", "loss=1"]] * 2
    assert fabric.card(third)["faults"] == []
    fabric("heal", other.pid, third.pid)
    assert [card["pid"] for card in fabric.cards() if card["faults"]] == [one.pid]


def test_a_programs_name_stays_text(bareverbs, build, fabric, tmp_path):
    program = shutil.copy(build / "tests/interop/puppet", tmp_path / 'a"\x1b[2J\udcff')
    bareverbs.start(program, "open raise 19").wait_until("\n")
    assert fabric.cards()[0]["program"] == 'a"?[2J?' and "\x1b" not in fabric().stdout


@pytest.mark.parametrize("options", ["--link ib", "--link roce", "--device ff:00.0"])
def test_a_link_that_flaps_gives_both_events_and_loses_nothing(fabric, options):
    one, other = fabric.pair(*options.split())
    assert one("write") == "success"
    fabric("fault", other.pid, "link-down")
    assert (other("event"), other("port")) == ("port error", "down")
    assert (fabric.card(other)["state"], fabric.card(other)["faults"]) == ("down", ["link-down"])
    one("post")
    other.process.wait_until(lambda: fabric.card(other)["counters"]["rx_misaddressed"])
    fabric("fault", other.pid, "link-down", "off")
    assert (other("event"), other("port")) == ("port active", "active")
    assert one("finish") == "success" and fabric.card(one)["counters"]["retransmissions"]

    fabric("fault", one.pid, "link-down,link-down=off")
    assert (one("event"), one("event"), one("write")) == ("port error", "port active", "success")


def test_a_link_trains_again_and_healing_ends_a_fault_from_the_start(fabric):
    puppet = fabric.puppet("--fault", "loss=1")
    puppet("loop")
    fabric("fault", "all", "link-delay-ms=3600000", "link-down", "link-down=off")
    assert (puppet("event"), puppet("port")) == ("port error", "down")
    fabric("heal")
    assert (puppet("event"), puppet("write")) == ("port active", "success")
    assert fabric.card(puppet)["faults"] == []


@LINKS
def test_a_short_partition_is_survived(fabric, link):
    one, other = fabric.pair("--link", link)
    assert one("write") == "success"
    before = fabric.card(other)["counters"]["rx_packets"]
    fabric("partition", one.pid)
    one("post")
    cards = {card["pid"]: card for card in fabric.cards()}
    fabric("heal")
    assert cards[one.pid]["counters"]["wire_dropped"] and cards[one.pid]["state"] == "active"
    assert cards[other.pid]["counters"]["rx_packets"] == before
    assert one("finish") == "success"


def test_a_long_partition_breaks_only_the_connections_that_cross_it(fabric):
    a, b, c, d, e, f = (fabric.puppet() for _ in range(6))
    for one, other in (a, b), (c, d), (f, e):
        one("impatient")
        one.connect(other)
    assert [puppet("write") for puppet in (a, c)] == ["success"] * 2
    cut = fabric("partition", f"{a.pid},{b.pid},{c.pid}", f"{d.pid},{e.pid}", "--json")
    assert {card["pid"]: card["side"] for card in json.loads(cut.stdout)["cards"]} == {
        a.pid: 1, b.pid: 1, c.pid: 1, d.pid: 2, e.pid: 2, f.pid: 0}
    for puppet in a, c, f:
        puppet.tell("write")
    assert [puppet.answer() for puppet in (a, c, f)] == ["success", GAVE_UP, GAVE_UP]
    assert "on two sides" in fabric("partition", "all", a.pid, check=False).stderr
    assert fabric.card(d)["side"] == 2


def test_a_broadcast_does_not_cross_a_partition_and_takes_its_delay(fabric):
    """A port announces its address when its link comes up."""
    near, far = (fabric.puppet("--link", "roce") for _ in range(2))
    speaker = fabric.puppet("--link", "roce", "--address", "10.9.0.1/24")

    def heard(puppet):
        counters = fabric.card(puppet)["counters"]
        return counters["rx_frames"] + counters["frames_dropped"]
    fabric("partition", far.pid)
    before = heard(near), heard(far)
    fabric("fault", speaker.pid, "link-down,link-down=off")
    near.process.wait_until(lambda: heard(near) > before[0])
    assert heard(far) == before[1]

    fabric("fault", speaker.pid, "delay-us=60000000")
    before = heard(near), fabric.card(speaker)["counters"]["tx_frames"]
    fabric("fault", speaker.pid, "link-down,link-down=off")
    near.process.wait_until(lambda: fabric.card(speaker)["counters"]["tx_frames"] > before[1])
    assert heard(near) == before[0]
    fabric("heal", speaker.pid)
    near.process.wait_until(lambda: heard(near) > before[0])


@pytest.mark.parametrize("fault, counter", [("loss=30%", "retransmissions"),
                                            ("duplicate=1", "rx_duplicates"),
                                            ("reorder=50%", "rx_out_of_sequence")])
def test_a_bad_link_begins_and_ends(fabric, fault, counter):
    one, other = fabric.pair()

    def count():
        return sum(card["counters"][counter] for card in fabric.cards())
    assert one("write") == "success" and count() == 0
    fabric("fault", one.pid, fault)
    assert one("write") == "success" and count() > 0
    fabric("fault", one.pid, fault, "off")
    assert one("write") == "success" and fabric.card(one)["faults"] == []


@pytest.mark.parametrize("wire", ["loopback", "ib", "roce"])
def test_a_delay_holds_each_packet_for_at_least_that_long(fabric, wire):
    options = ["--fault", "delay-us=20000", "--link", "roce" if wire == "roce" else "ib"]
    if wire == "loopback":
        one = fabric.puppet(*options)
        one("loop")
    else:
        one, _ = fabric.pair(*options)
    assert int(one("time")) >= 40000 and one("write") == "success"

    # Ending a delay lets go of what it holds.
    fabric("fault", one.pid, "delay-us=60000000")
    before = fabric.card(one)["counters"]["tx_packets"]
    one("post")
    if wire != "loopback":
        assert fabric.card(one)["counters"]["tx_packets"] == before
    fabric("heal")
    assert one("finish") == "success"


@pytest.mark.parametrize("ending", ["close", ""], ids=["close", "exit"])
def test_what_is_on_a_long_cable_arrives_after_its_sender_has_gone(fabric, ending):
    one, other = fabric.pair()
    fabric("fault", one.pid, "delay-us=60000000")
    one("post")
    one.tell(ending)
    one.process.popen.stdin.close()
    one.process.wait()
    assert fabric.card(other)["counters"]["rx_bytes"] > 0


@pytest.mark.parametrize("fault", ["crash", "remove"])
def test_a_card_dies_at_once_and_opens_again(fabric, fault):
    puppet = fabric.puppet()
    assert json.loads(fabric("fault", "all", fault, "--json").stdout)["cards"][0]["state"] == "dead"
    assert puppet("event") == "local catastrophic error"
    assert [puppet(order) for order in ("close", "open", "loop", "write")][-1] == "success"


def test_commands_are_counted_from_the_order(fabric):
    puppet = fabric.puppet()
    fabric("fault", "all", "cmd-fail=alloc-pd:2")
    assert puppet("domain") == "made"
    assert fabric.card(puppet)["faults"] == ["cmd-fail=ALLOC_PD:1"]
    assert [puppet("domain") for _ in range(2)] == ["failed", "made"]
    assert fabric.card(puppet)["faults"] == []

    fabric("fault", "all", "cmd-stuck=ALLOC_PD", "frozen-health")
    puppet.tell("domain")
    puppet.process.wait_until(lambda: fabric.card(puppet)["faults"] == ["frozen-health"])
    fabric("heal")
    assert puppet.answer() == "made" and fabric.card(puppet)["faults"] == []


def test_firmware_asks_for_pages_on_order(fabric):
    puppet = fabric.puppet()
    before = fabric.card(puppet)["counters"]["firmware_pages"]
    fabric("fault", "all", "page-request=100")
    puppet.process.wait_until(
        lambda: fabric.card(puppet)["counters"]["firmware_pages"] >= before + 100)


def test_a_stopped_process_is_shown_so_and_obeys_when_it_continues(fabric):
    puppet = fabric.puppet()
    puppet.process.send_signal(signal.SIGSTOP)
    puppet.process.wait_until(lambda: fabric.card(puppet)["state"] == "stopped")
    for fault in "link-down", "link-down=off":
        assert "when it continues" in fabric("fault", puppet.pid, fault).stderr
    many = ["seed=1"] * 40
    fabric("fault", puppet.pid, *many)
    assert "can wait for a card" in fabric("fault", puppet.pid, *many, check=False).stderr
    puppet.process.send_signal(signal.SIGCONT)
    assert (puppet("event"), puppet("event")) == ("port error", "port active")
    fabric("fault", puppet.pid, *many)


def test_watching_shows_rates_that_add_up_to_the_traffic(bareverbs, build, fabric):
    one, _ = fabric.pair()
    command = [build / "cli/bareverbs", "fabric", "watch", one.pid, "--fabric", bareverbs.fabric,
               "--interval-ms", 50]
    watch, table = bareverbs.spawn(*command, "--json"), bareverbs.spawn(*command)
    watch.wait_until("\n")
    table.wait_until("MB/s OUT")
    assert one("write") == "success"
    total = fabric.card(one)["counters"]["tx_bytes"]

    def reports():
        return [json.loads(line) for line in watch.stdout.split("\n")[:-1]]
    watch.wait_until(lambda: reports()[-1]["cards"][0]["counters"]["tx_bytes"] == total)
    assert total == pytest.approx(sum(
        report["cards"][0]["per_second"]["tx_bytes"] * report["interval_us"] / 1e6
        for report in reports()), rel=0.01)
    table.wait_until(lambda: re.search(rf"^{one.pid}/model0 .* [1-9]\d* ", table.stdout, re.M))


@pytest.mark.parametrize("words, status, named", [
    ("lsit", 2, '"lsit"'), ("fault", 2, "needs cards"), ("fault link-down", 2, "needs cards"),
    ("fault all loss=2", 2, "loss takes"), ("fault all los=1", 2, '"los=1"'),
    ("fault all vf", 2, "cannot change on a running card"), ("partition", 2, "one side"),
    ("heal all nobody", 1, '"nobody"'), ("list --interval-ms 50", 2, "fabric watch"),
    ("fault all link-dwon", 2, '"link-dwon"'), ("fault all link-dwon off", 2, "unknown fault"),
    ("watch --interval-ms 0", 2, "--interval-ms"), ("fault all" + " seed=1" * 99, 2, "bytes"),
    ("fault all,nobody link-down", 1, '"nobody"'), ("partition ,", 1, "names no card"),
])
def test_a_mistake_is_named_and_changes_nothing(fabric, words, status, named):
    puppet = fabric.puppet()
    refusal = fabric(*words.split(), check=False)
    assert refusal.returncode == status and named in refusal.stderr
    assert (fabric.card(puppet)["faults"], fabric.card(puppet)["side"]) == ([], 0)
