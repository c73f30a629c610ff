# SPDX-License-Identifier: MIT
"""A live peer on a lossless link never makes a request fail. The programs are in ordeal.c."""
import os

import pytest

# No user namespace gives these rights.
AS_ROOT = os.geteuid() == 0


@pytest.fixture
def ordeal(bareverbs, build):
    def run(*arguments):
        assert not bareverbs.run(build / "tests/interop/ordeal", *arguments).stderr
    return run


@pytest.mark.parametrize("wire, how", [("ib", "read"), ("roce", "write"), ("udp", "read")])
def test_thousands_of_qps_wait_for_a_peer_that_is_far_behind(ordeal, wire, how):
    ordeal("crowd", wire, how)


def test_a_qp_that_a_busy_peer_has_destroyed_still_times_out(ordeal):
    ordeal("lost-qp", "ib")


@pytest.mark.parametrize("wire, how", [
    ("ib", "exit"), ("ib", "_exit"), ("roce", "kill"), ("udp", "exit"), ("udp", "kill")])
def test_a_message_that_was_polled_is_acknowledged_however_the_program_ends(ordeal, wire, how):
    ordeal("end-after-receiving", wire, how)


@pytest.mark.parametrize("wire, how", [("ib", "kill"), ("roce", "exec"), ("ib", "destroy")])
def test_a_polled_message_succeeds_though_its_acknowledgement_found_no_room(ordeal, wire, how):
    ordeal("end-while-congested", wire, how)


@pytest.mark.parametrize("wire", ["ib", "udp"])
def test_a_write_that_was_seen_in_memory_is_acknowledged_at_exit(ordeal, wire):
    ordeal("end-after-being-written", wire, "exit")


@pytest.mark.parametrize("how", ["chroot", "nofile", *["setuid"] * AS_ROOT])
def test_a_confined_process_still_connects(ordeal, how):
    ordeal("confined", "ib", how)


def test_the_card_works_in_the_last_destructor(ordeal):
    ordeal("in-a-destructor", "ib")


def test_an_all_to_all_among_64_processes_fits_in_64_mib(ordeal):
    ordeal("all-to-all", "roce")


if AS_ROOT:
    def test_a_real_time_poller_lets_others_on_its_cpu_run(ordeal):
        ordeal("real-time", "ib")
