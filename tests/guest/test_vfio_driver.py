# SPDX-License-Identifier: MIT
"""Our driver on Linux's own vfio-pci: real pinning, a real IOMMU and real MSI-X."""
import json
import re
import signal

import pytest

from machine import BUILD, CARD

SHRINK = 64
ON_LINUX = BUILD / "tests/guest/on_linux"
VFIO_PCI = "/sys/bus/pci/drivers/vfio-pci"
MAPPING_LIMIT = "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit"
VERBS_SUITE = [test for test in json.loads((BUILD / "meson-info/intro-tests.json").read_text())
               if "bareverbs:verbs" in test["suite"]]


@pytest.fixture(scope="module")
def booted(boot):
    guest = boot(driver="vfio")
    guest.shell("chown 65534 /dev/vfio/[0-9]*; dmesg -C")
    return guest


@pytest.fixture
def guest(booted):
    """The guest, whose kernel must have nothing to complain of: no DMA fault, no warning."""
    yield booted
    assert booted.complaints() == []


def assert_all_passed(job):
    begun = re.findall(r"\[ RUN      \] (.*)", job.output)
    assert begun and begun == re.findall(r"\[       OK \] (.*)", job.output), repr(job)


def test_linux_keeps_the_rules_that_the_emulation_keeps(guest):
    assert_all_passed(guest.call(BUILD / "tests/unit/frontends/test_rules_on_linux",
                                 env={"BAREVERBS_TEST_CARD": CARD}))


@pytest.mark.parametrize("test", VERBS_SUITE, ids=[test["name"] for test in VERBS_SUITE])
def test_verbs_suite(guest, test):
    assert_all_passed(guest.run(*test["cmd"], env={**test["env"], "BAREVERBS_TEST_SHRINK": SHRINK}))


@pytest.mark.parametrize("case", [
    "a_pinned_region_keeps_its_old_pages",
    "old_pages_are_untouched_after_munmap",
    "a_write_to_unmapped_memory_fails_and_touches_nothing",
    "pages_that_were_moved_or_dropped_are_replaced",
    "a_child_takes_neither_the_card_nor_the_pages",
])
def test_on_linux(guest, case):
    assert_all_passed(guest.run(ON_LINUX, case))


@pytest.mark.parametrize("case, limit", [
    ("a_memlock_limit_too_low_to_open_is_named", 64 << 10),
    ("the_usual_memlock_limit_refuses_pinning_but_not_paging", 8 << 20),
])
def test_under_a_memlock_limit(guest, case, limit):
    """The kernel logs each pinning that it refuses. Paging stays within the limit unasked."""
    assert_all_passed(guest.run(ON_LINUX, case))
    refusal, = guest.complaints()
    assert f"RLIMIT_MEMLOCK ({limit}) exceeded" in refusal


def test_the_mapping_limit_refuses_pinning_but_not_paging(guest):
    guest.shell(f"echo 64 >{MAPPING_LIMIT}")
    try:
        assert_all_passed(guest.run(ON_LINUX, "the_mapping_limit_refuses_pinning_but_not_paging"))
    finally:
        guest.shell(f"echo 65535 >{MAPPING_LIMIT}")


def test_the_card_opens_cleanly_after_its_owner_is_killed_in_traffic(guest):
    victim = guest.start(ON_LINUX, "traffic_goes_on_until_killed").wait_until("traffic flows")
    interrupts = guest.shell("grep vfio-msix /proc/interrupts").stdout
    assert sum(int(count) for line in interrupts.splitlines() for count in line.split()[1:3]) > 10

    rival = guest.run(ON_LINUX, "traffic_arrives_intact", check=False)
    assert rival.returncode and "(on_linux) holds" in rival.output, repr(rival)

    victim.send_signal(signal.SIGKILL)
    assert victim.wait(check=False).returncode == 128 + signal.SIGKILL
    assert_all_passed(guest.run(ON_LINUX, "traffic_arrives_intact"))


def test_an_unbind_request_reaches_the_program_and_finishes_when_it_closes(booted):
    owner = booted.start(ON_LINUX, "an_unbind_request_is_a_fatal_event")
    owner.wait_until("the card is open")
    unbind = booted.spawn("sh", "-c", f"echo {CARD} >{VFIO_PCI}/unbind")
    try:
        owner.wait_until("the card is closed")
        unbind.wait()
        assert owner.returncode is None
    finally:
        owner.send_signal(signal.SIGKILL)
        unbind.wait()
        booted.shell(f"echo {CARD} >{VFIO_PCI}/bind; chown 65534 /dev/vfio/[0-9]*; dmesg -C")
    assert_all_passed(booted.run(ON_LINUX, "traffic_arrives_intact"))


def test_stock_rdma_core_runs_on_the_same_card(guest, violations, source):
    job = guest.call(source / "tests/interop/pyverbs_suite.py", "--pci-dev", CARD, "test_mlx5_vfio")
    assert "2 of 2 passed" in job.stdout

    # It bends two rules that Linux keeps. The first is harmless while its queue lies below 4 GiB,
    # and the second because a DEVX program sets those bits itself before any event can come.
    bent = {re.search("low word of the command queue|every owner bit must start at 1|$", line)[0]
            for line in violations()}
    assert bent == {"low word of the command queue", "every owner bit must start at 1"}
