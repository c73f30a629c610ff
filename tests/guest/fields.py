# SPDX-License-Identifier: MIT
"""Reads the model's trace of tests/answers/tour as fields, in a form that two stacks can share."""
import re
from collections import defaultdict
from collections.abc import Iterator

LINE = re.compile(r"model: (command|reply|wqe|doorbell) (\w+)(.*)")
END_OF_STEP = "command DEALLOC_PD"

# What the tour asks for. Each stack also sends commands of its own, at times of its own.
COMMANDS = re.compile(r"(CREATE|MODIFY|DESTROY)_(CQ|QP|RMP)|\w*2\w+_QP|CREATE_MKEY|DEALLOC_PD")
LIST_OF_KEYS = "2"  # the access mode of a window
REGION = ("pd", "qpn", "lr", "lw", "rr", "rw", "a", "start_addr", "len")

# Firmware hands these numbers out, so they are renamed in the order in which they appear.
NUMBERS = {
    "pd": "PD", "qpn": "QP", "remote_qpn": "QP", "dqp": "QP", "queue": "QP",
    "cqn": "CQ", "cqn_snd": "CQ", "cqn_rcv": "CQ", "rmpn": "SRQ", "lkey": "key", "rkey": "key",
}
NO_QP = 0xffffff

# These are the stack's or the process's to choose. It matters only whether they are there.
PLACES = {"dbr_addr", "pas", "uar_page", "c_eqn_or_apu_element", "mkey_7_0", "translations",
          "rgid", "rgid_rip", "rmac", "rmac_31_0", "rmac_47_32", "klm_pas_mtt", "xrcd",
          "srqn_rmpn_xrqn"}

Record = tuple[str, dict[str, str]]


class Names:
    """Gives the same name to the first PD of each stack, and so on."""

    def __init__(self) -> None:
        self.known: dict[str, list[int]] = defaultdict(list)

    def of(self, record: str, field: str, value: str) -> str:
        name = field.rpartition(".")[2]
        if name in PLACES:
            return "set"
        kind = "key" if name == "imm" and record == "wqe UMR" else NUMBERS.get(name)
        if not kind or int(value, 16) == NO_QP:
            return value
        number = int(value, 16)
        if number not in self.known[kind]:
            self.known[kind].append(number)
        return f"{kind}#{self.known[kind].index(number)}"

    def forget(self, record: str, fields: dict[str, str]) -> None:
        """A destroyed object's number may come again, and then names another."""
        if record.startswith("command DESTROY_"):
            for value in fields.values():
                kind, _, index = value.partition("#")
                if index:
                    self.known[kind][int(index)] = -1


def pairs(text: str) -> list[tuple[str, str]]:
    """The fields of a line. Those of a WQE's segments are named after the segment and its place."""
    found = []
    for place, part in enumerate(text.split("|")):
        words = part.split()
        title = f"{place}." + "".join(f"{word}." for word in words if "=" not in word)
        for word in words:
            name, equals, value = word.partition("=")
            if equals:
                found.append((title + name if place else name, value))
    return found


def read(trace: str) -> list[Record]:
    return [(f"{match[1]} {match[2]}", dict(pairs(match[3])))
            for match in map(LINE.search, trace.splitlines()) if match]


def as_region(record: str, fields: dict[str, str]) -> Record | None:
    """Linux fills in a spare key with a UMR, and we create one. Both must come to the same."""
    context = {name.rpartition(".")[2]: value for name, value in fields.items()
               if record == "command CREATE_MKEY" or ".mkc." in name}
    if "len" not in context or "free" in context:
        return None
    return "region", {name: context[name] for name in REGION if name in context}


def of_the_tour(trace: str) -> Iterator[Record]:
    """Leaves out what a stack does for itself, such as the work on its own queues."""
    records = read(trace)
    made = {item for record, fields in records if re.match("reply CREATE_[QC]", record)
            for item in fields.items()}
    made -= {("cqn", fields["cqn"]) for record, fields in records if record == "command CREATE_SQ"}
    for record, fields in records:
        kind, name = record.split()
        if kind == "reply" or (kind == "command" and not COMMANDS.fullmatch(name)):
            continue
        if name == "CREATE_MKEY":
            wanted = fields.get("access_mode_1_0") == LIST_OF_KEYS
        else:
            wanted = kind == "command" or name == "RECV" or not made.isdisjoint(fields.items())
        if wanted:
            yield record, fields
        elif region := as_region(record, fields):
            yield region


def steps(trace: str, titles: list[str]) -> dict[str, list[Record]]:
    """What the card was told in each step but the first, of which the tour printed the @titles."""
    names = Names()
    found: list[list[Record]] = [[]]
    for record, fields in of_the_tour(trace):
        if record == END_OF_STEP:
            found.append([])
        elif len(found) > 1:
            found[-1].append((record, {field: names.of(record, field, value)
                                       for field, value in fields.items()}))
            names.forget(*found[-1][-1])
    assert len(found) > len(titles)
    return dict(zip(titles, found))


def doorbell_moves(trace: str, qpn: str | None = None) -> set[int]:
    """How each send doorbell's offset differs from the last of its QP."""
    last: dict[str, int] = {}
    moves = set()
    for record, fields in read(trace):
        if record == "command 2RST_QP":
            last.pop(fields["qpn"], None)
        elif record == "doorbell SEND" and qpn in (None, fields["qpn"]):
            offset = int(fields["offset"], 16)
            if fields["qpn"] in last:
                moves.add(offset ^ last[fields["qpn"]])
            last[fields["qpn"]] = offset
    return moves
