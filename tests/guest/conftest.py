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
            for name in ("LINK", "FAULT", "NETDEV", "TRACE", "PCAP", "STATS"):
                if f"BAREVERBS_{name}" in os.environ:
                    patch.delenv(f"BAREVERBS_{name}")
            yield boot_guest


@pytest.fixture(autouse=True)
def judge_guests(running_guests):
    """Ends a test's jobs with it, and fails it if the model complained meanwhile."""
    older = {guest: len(guest.jobs) for guest in running_guests}
    yield
    complaints = []
    for guest, judged in running_guests.items():
        if not guest.halted:
            for job in guest.jobs[older.get(guest, 0):]:
                if job.returncode is None:
                    job.send_signal(signal.SIGKILL)
                    job.wait(check=False)
        log = guest.server_log
        running_guests[guest] = len(log)
        complaints += filter(COMPLAINT.search, log[judged:].splitlines())
    assert not complaints, "\n".join(complaints[:20])
