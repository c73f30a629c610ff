# SPDX-License-Identifier: MIT
"""The same two programs on our stack and on Linux with libmlx5, which judges ours.

`answers` shows what a program gets from each. `tour` shows, in the model's trace, what a card gets:
many of those fields change nothing in the model, so that no other test would miss them.
"""
import re
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace

import pytest

import fields
from machine import BUILD, CARD, DRIVERS

LINKS = ["ib", "roce"]
ADDRESS = "192.0.2.1"
ANSWERS, TOUR = BUILD / "tests/answers/answers", BUILD / "tests/answers/tour"
MANUAL = Path(__file__).resolve().parents[2] / "docs/compatibility.md"

TO_LINUX = f"""
    echo {CARD} >/sys/bus/pci/drivers/vfio-pci/unbind
    echo >/sys/bus/pci/devices/{CARD}/driver_override
"""

# Each allowed difference in what the card is told: the record, its field, Linux's value, ours, and
# the reason. A field that is zero has the value "".
ALLOWED = [
    ("command *", "uid", "0x*", "",
     "Linux gives each process a user context. One process owns our card"),
    ("command *", "*log_page_size", "*", "*",
     "It follows from where the ring happens to lie"),
    ("command CREATE_RMP", "wq.log_wq_pg_sz", "*", "*",
     "The same, for an SRQ"),
    ("command CREATE_RMP", "wq.log_wq_sz", "8", "7",
     "libmlx5 doubles an SRQ, to keep an entry unused for a while after a page fault"),
    ("command CREATE_QP", "log_sq_size", "9", "8",
     "libmlx5 adds the data to a window bind's size, and we take the larger of the two"),
    ("command CREATE_QP", "user_index", "*", "0xffffff",
     "libmlx5 finds a completion's QP by this index. We use its number, as Linux's own QPs do"),
    ("doorbell SEND", "offset", "0x800", "0x900",
     "Without write-combining, as in a guest, libmlx5 uses one half. The next test checks ours"),
    ("wqe UMR", "2.mkc.lr", "", "1",
     "The UMR's mask does not select it"),
    ("wqe UMR", "2.mkc.mkey_7_0", "", "set",
     "libmlx5 clears the tag of a key that it frees, and we keep it. A bind gives the next"),
    ("command *2*_QP", "dbr_addr", "", "set",
     "Linux repeats it only on the way to INIT. No later transition takes it"),
    ("command *2*_QP", "primary_address_path.vhca_port_num", "", "1",
     "Linux gives it only with a port or a path. Without one, the card does not take it"),
    ("wqe SEND*", "1.av.stat_rate", "0xc", "",
     "The model claims no rates. libmlx5 does not ask, and we do, as Linux does for a path"),
    ("*", "*.src_addr_index", "3", "",
     "On RoCE, Linux's table of GIDs has the link-local address first"),
    ("command INIT2RTR_QP", "mtu", "3", "5",
     "On RoCE, Linux's port has its interface's MTU. Steps that name an MTU must agree"),
    ("command INIT2RTR_QP", "*.udp_sport", "0x*", "0x*",
     "With no flow label it comes from the QPs' numbers. Steps that have one must agree"),
]


def trace_of(guest, run):
    start = len(guest.server_log)
    titles = run(TOUR, env={"BAREVERBS_ADDRESS": ADDRESS} if guest.link == "roce" else {})
    return guest.server_log[start:], titles.stdout.splitlines()


@pytest.fixture(scope="module", params=LINKS)
def seen(request, boot):
    """One card, under our driver on vfio-pci and then under Linux's."""
    guest = boot(driver="vfio", options=["--link", request.param, "--trace"])
    guest.link = request.param
    ours = trace_of(guest, guest.run)
    guest.shell(TO_LINUX + DRIVERS["kernel"])
    if guest.link == "roce":
        guest.shell(f"""
            ip address add {ADDRESS}/24 dev eth0
            until grep -qs :ffff: /sys/class/infiniband/*/ports/1/gids/3; do sleep 0.1; done
        """)
    linux = trace_of(guest, guest.call)
    answers = guest.call(ANSWERS).stdout
    guest.halt()
    return SimpleNamespace(link=guest.link, ours=ours, linux=linux, answers=answers)


def read_answers(output):
    """Each question's answer, and the questions that the driver marked as tolerated."""
    answers, marked, mark = {}, set(), False
    for line in output.splitlines():
        question, _, answer = line.partition(": ")
        if question == "bareverbs":
            mark |= answer.startswith("tolerated:")
        else:
            assert question not in answers
            answers[question] = answer
            marked |= {question} if mark else set()
            mark = False
    return answers, marked


def documented(heading):
    """The rows of a table in the manual: the quoted patterns in each of their cells."""
    table = MANUAL.read_text().partition(f"### {heading}\n")[2].partition("\n#")[0]
    return [[re.findall("`(.*?)`", cell) for cell in line.split("|")[1:]]
            for line in table.splitlines() if line.startswith("| `")]


def matches(text, patterns):
    return any(fnmatchcase(text, pattern) for pattern in patterns)


def agree(linux, ours):
    """Where libmlx5 fails and leaves errno alone, any errno will do."""
    return linux == ours or (linux == "no-errno" and ours.startswith("E"))


@pytest.mark.parametrize("bus", [[], ["--device", "0000:ff:00.0"]], ids=["embedded", "vfio"])
def test_we_answer_as_linux_does_or_the_manual_says_why_not(seen, bareverbs, bus):
    run = bareverbs.run("sh", "-c", 'exec "$0" 2>&1', ANSWERS, options=["--trace", *bus],
                        env={"BAREVERBS_LINK": seen.link})
    (ours, marked), (linux, _) = read_answers(run.stdout), read_answers(seen.answers)
    assert list(ours) == list(linux) and len(ours) > 1000

    different = {question for question in ours if not agree(linux[question], ours[question])}
    tolerated = [pattern for row in documented("What only bareverbs accepts") for pattern in row[0]]
    others = documented("Other differences")
    unexplained = [
        f"{question}: Linux says {linux[question]}, and we say {ours[question]}"
        for question in sorted(different)
        if not (question in marked and matches(question, tolerated) and ours[question][:2] == "ok")
        and not any(matches(question, row[0]) and matches(ours[question], row[1])
                    for row in others)]
    assert unexplained == []
    assert marked - different == set(), "marked as tolerated, though Linux agrees"
    assert [pattern for pattern in tolerated
            if not any(fnmatchcase(question, pattern) for question in marked)] == []


def test_the_card_is_told_what_linux_tells_it(seen):
    linux, ours = fields.steps(*seen.linux), fields.steps(*seen.ours)
    assert list(ours) == list(linux)
    unexplained, agreed = [], set()
    for step in linux:
        assert [record for record, _ in ours[step]] == [record for record, _ in linux[step]], step
        for (record, theirs), (_, mine) in zip(linux[step], ours[step]):
            for field in theirs | mine:
                case = (record, field, theirs.get(field, ""), mine.get(field, ""))
                if case[2] == case[3]:
                    agreed.add(field.rpartition(".")[2])
                elif not any(all(map(fnmatchcase, case, row)) for row in ALLOWED):
                    unexplained.append((step, *case))
    assert unexplained == []
    assert agreed >= {"pm_state", "log_ack_req_freq", "opt_param_mask", "flow_label", "fm_ce_se",
                      "mkey_mask", "start_addr", "request", "swap_add", "qkey", "mtu"}
    assert seen.link != "roce" or agreed >= {"udp_sport", "dscp", "eth_prio"}


def test_the_doorbell_alternates_as_on_the_kernels_own_queue(seen):
    """The kernel's queue is the one that registers the tour's regions."""
    qpn = next(values["qpn"] for record, values in fields.read(seen.linux[0])
               if record == "wqe UMR")
    assert fields.doorbell_moves(seen.ours[0]) == fields.doorbell_moves(seen.linux[0], qpn) == {256}
