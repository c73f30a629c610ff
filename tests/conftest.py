# SPDX-License-Identifier: MIT
"""Fixtures for the tests that drive outside programs.

Every program that they start has a deadline and is ended with its test. A test fails if the model
or a sanitizer complained in the output of any of them.
"""
import os
import re
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("BAREVERBS_BUILD", SOURCE / "build")).resolve()
TIMEOUT = 120
COMPLAINT = re.compile(r"model: violation|ERROR: \w+Sanitizer|WARNING: \w+Sanitizer|runtime error:")
RPINGS_RACE = re.compile(r"(server|client) DISCONNECT EVENT\.\.\.\n"
                         r"(wait for RDMA_READ_ADV state 10\n)?"
                         r"rdma_get_cm_event: Bad file descriptor")

# The stage `checked` runs the same tests under --check. Any finding but those listed is a failure.
CHECKED = {}
if os.environ.get("BAREVERBS_TEST_CHECK"):
    COMPLAINT = re.compile(COMPLAINT.pattern + "|bareverbs: check:")
    LISTED = re.findall(r"^[^#\s]+", (SOURCE / "tests/true-findings.txt").read_text(), re.M)
    CHECKED = {"BAREVERBS_TEST_CHECK": "1", "BAREVERBS_CHECK": "1",
               "BAREVERBS_SUPPRESS": ",".join(LISTED)}


def environment(extra=None):
    """The caller's environment, without settings of ours. Others' leaks are not our failures."""
    env = {name: value for name, value in os.environ.items()
           if not name.startswith("BAREVERBS_")}
    env["BAREVERBS_BUILD"] = str(BUILD)
    env["ASAN_OPTIONS"] = env.get("ASAN_OPTIONS", "") + ":detect_leaks=0"
    return {**env, **CHECKED, **{name: str(value) for name, value in (extra or {}).items()}}


class Process:
    """A running program. Its output goes to files, so it never blocks on a full pipe."""

    def __init__(self, command, env=None, violations=False, **popen):
        self.args = [str(word) for word in command]
        self.violations = violations
        self._files = [tempfile.TemporaryFile() for _ in range(2)]
        popen.setdefault("stdin", subprocess.DEVNULL)
        self.popen = subprocess.Popen(self.args, env=environment(env), stdout=self._files[0],
                                      stderr=self._files[1], start_new_session=True, **popen)
        self.pid = self.popen.pid

    def _read(self, index):
        fd = self._files[index].fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")

    stdout = property(lambda self: self._read(0))
    stderr = property(lambda self: self._read(1))
    output = property(lambda self: self.stdout + self.stderr)
    returncode = property(lambda self: self.popen.poll())

    def __repr__(self):
        return f"{' '.join(self.args)}\nstatus {self.returncode}\n{self.output[-6000:]}"

    def send_signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=TIMEOUT, check=True):
        """Waits for the end, and with `check` for success. Returns self."""
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            pytest.fail(f"still running after {timeout} s: {self!r}", pytrace=False)
        if check and self.returncode and not self.lost_rpings_race():
            pytest.fail(repr(self), pytrace=False)
        self.check_output()
        return self

    def lost_rpings_race(self):
        """rping ends by freeing its channel, without stopping the thread that reads it. If that
        thread has just handled DISCONNECTED, its next call fails, under the kernel too, and it
        exits with -1. The channel is freed only after all else, and a failure is printed before."""
        lines = [line for line in self.stderr.splitlines() if not line.startswith("bareverbs: ")]
        return ("rping" in self.args and self.returncode == 255
                and bool(RPINGS_RACE.fullmatch("\n".join(lines))))

    def wait_until(self, condition, timeout=TIMEOUT):
        """Waits, while the program runs, for `condition()` or for a string in its output."""
        holds = condition if callable(condition) else lambda: condition in self.output
        deadline = time.monotonic() + timeout
        while True:
            ended = self.returncode is not None
            if holds():
                return self
            if ended or time.monotonic() > deadline:
                pytest.fail(f"waited in vain for {condition!r}: {self!r}", pytrace=False)
            time.sleep(0.01)

    def wait_listening(self, port=None):
        """Waits for a listening TCP socket in the program's network namespace."""
        def listening():
            try:
                # In this order, since it may enter its namespace between the two.
                own = os.path.samefile(f"/proc/{self.pid}/ns/net", "/proc/self/ns/net")
                rows = [line.split() for table in ("tcp", "tcp6") for line in
                        Path(f"/proc/{self.pid}/net/{table}").read_text().splitlines()]
            except OSError:
                return False
            return not own and any(
                row[3] == "0A" and port in (None, int(row[1].split(":")[1], 16)) for row in rows)
        return self.wait_until(listening)

    def check_output(self):
        for line in self.output.splitlines():
            if COMPLAINT.search(line) and not (self.violations and "model: violation" in line):
                pytest.fail(f"{line}\nfrom {self!r}", pytrace=False)

    def end(self):
        if self.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait()

    def close(self):
        for file in self._files:
            file.close()


class Host:
    """Starts programs in one network namespace, with modelled cards on one private fabric."""

    def __init__(self, processes, fabric, prefix=()):
        self.processes, self.fabric, self.prefix = processes, fabric, list(prefix)

    def spawn(self, *command, **keywords):
        """Starts any command, as it is."""
        self.processes.append(Process([*self.prefix, *command], **keywords))
        return self.processes[-1]

    def call(self, *command, timeout=TIMEOUT, check=True, **keywords):
        return self.spawn(*command, **keywords).wait(timeout, check)

    def cli(self, *arguments, **keywords):
        """Runs `bareverbs ARGUMENTS` to its end."""
        return self.call(BUILD / "cli/bareverbs", *arguments, **keywords)

    def start(self, *command, options=(), **keywords):
        """Starts `bareverbs run OPTIONS -- COMMAND`."""
        return self.spawn(BUILD / "cli/bareverbs", "run", "--fabric", self.fabric, *options, "--",
                          *command, **keywords)

    def run(self, *command, timeout=TIMEOUT, check=True, **keywords):
        return self.start(*command, **keywords).wait(timeout, check)


class Namespace(Host):
    """A network namespace of its own, with lo up. It lives as long as the process `pid`."""

    def __init__(self, processes, fabric, beside=None):
        # Without privilege, a network namespace needs a user namespace around it.
        rootless = os.geteuid() != 0
        user = ["--user", "--map-root-user"] if rootless and not beside else []
        holder = Host(processes, fabric, beside.prefix if beside else ()).spawn(
            "unshare", *user, "--net", "sh", "-c",
            "PATH=$PATH:/usr/sbin ip link set lo up && echo ready && exec cat",
            stdin=subprocess.PIPE).wait_until("ready")
        self.pid = holder.pid
        user = ["--user", "--preserve-credentials"] if rootless else []
        super().__init__(processes, fabric, ["nsenter", "--target", self.pid, *user, "--net"])

    def another(self):
        """A second namespace, which a veth pair can join to this one."""
        return Namespace(self.processes, self.fabric, beside=self)

    def pair(self, *command, client=None, timeout=TIMEOUT, check=True, **keywords):
        """Runs a server and, once it listens, its client: by default COMMAND 127.0.0.1."""
        server = self.start(*command, **keywords).wait_listening()
        peer = self.run(*(client or [*command, "127.0.0.1"]), timeout=timeout, check=check,
                        **keywords)
        return server.wait(timeout, check), peer


@pytest.fixture(scope="session")
def source():
    return SOURCE


@pytest.fixture(scope="session")
def build():
    assert (BUILD / "cli/bareverbs").exists(), f"nothing is built in {BUILD}; run `make`"
    return BUILD


@pytest.fixture
def bareverbs(build):
    """A Host in this machine's own namespace, for programs that listen on nothing."""
    host = Host([], f"test-{uuid.uuid4().hex[:12]}")
    yield host
    for process in reversed(host.processes):
        process.end()
    for process in host.processes:
        process.check_output()
        process.close()


@pytest.fixture
def netns(bareverbs):
    """A Namespace on the same fabric as `bareverbs`."""
    return Namespace(bareverbs.processes, bareverbs.fabric)
