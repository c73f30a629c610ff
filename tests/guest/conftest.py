# SPDX-License-Identifier: MIT
"""Guests for tests. A boot takes seconds, so a file's tests share one."""
import os
import re
import signal
import uuid
from contextlib import ExitStack

import pytest

from machine import Guest, Setup

COMPLAINT = re.compile(r"model: violation|ERROR: \w+Sanitizer|runtime error:")


@pytest.fixture(scope="module")
def running_guests():
    """Each guest, with how much of its server's log has been judged."""
    return {}


@pytest.fixture(scope="module")
def boot(build, running_guests):
    """Boots a guest from the fields of machine.Setup. It lasts to the end of the file, or until
    its `halt()`. Its card is on the private fabric `.fabric` unless one is given."""
    with ExitStack() as guests:
        def boot_guest(options=(), fabric=None, **fields):
            fabric = fabric or f"guest-{uuid.uuid4().hex[:12]}"
            guest = Guest(Setup(options=["--fabric", fabric, *options], **fields))
            guest.fabric = fabric
            running_guests[guests.enter_context(guest)] = 0
            return guest

        with pytest.MonkeyPatch.context() as patch:
            for name in ("LINK", "FAULT", "NETDEV", "TAP", "TRACE", "PCAP", "STATS"):
                if f"BAREVERBS_{name}" in os.environ:
                    patch.delenv(f"BAREVERBS_{name}")
            yield boot_guest


@pytest.fixture
def violations(running_guests):
    """Gives what the models have complained of since the last call."""
    def unjudged():
        lines = []
        for guest, judged in running_guests.items():
            log = guest.server_log
            running_guests[guest] = len(log)
            lines += filter(COMPLAINT.search, log[judged:].splitlines())
        return lines

    return unjudged


@pytest.fixture(autouse=True)
def judge_guests(running_guests, violations):
    """Ends a test's jobs with it, and fails it if the model complained meanwhile."""
    older = {guest: len(guest.jobs) for guest in running_guests}
    yield
    for guest in running_guests:
        for job in [] if guest.halted else guest.jobs[older.get(guest, 0):]:
            if job.returncode is None:
                job.send_signal(signal.SIGKILL)
                job.wait(check=False)
    assert violations() == []
