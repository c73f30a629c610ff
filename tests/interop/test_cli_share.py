# SPDX-License-Identifier: MIT
"""`bareverbs share --device` as a command. Its card is the one behind the emulated /dev/vfio, which
no other process can attach to: tests/share and tests/guest have the clients."""
import os
import signal
import socket
import struct
import sys
from pathlib import Path

import pytest

CARD = "0000:ff:00.0"


@pytest.fixture
def share(bareverbs, build):
    return lambda *words, **keywords: bareverbs.start(
        build / "cli/bareverbs", "share", "--device", "ff:00.0", *words, options=["--stock"],
        **keywords)


def socket_of(owner):
    return Path(f"/dev/shm/bareverbs-share-{os.geteuid()}-{CARD}-{owner.pid}")


@pytest.mark.parametrize("words, cure", [([], "--device"), (["--device", "model"], "bareverbs run"),
                                         (["--device", "3b:00.0,3b:00.1"], "name one card")])
def test_share_wants_one_real_card(bareverbs, words, cure):
    process = bareverbs.cli("share", *words, check=False)
    assert process.returncode == 2 and cure in process.stderr


def test_the_command_is_not_run_without_the_card(share):
    process = share("--", "echo", "ran", env={"BAREVERBS_FAULT": "cmd-fail=INIT_HCA"})
    assert process.wait(check=False).returncode == 1
    assert "INIT_HCA" in process.stderr and process.stdout == ""
    assert not socket_of(process).exists()


@pytest.mark.parametrize("script, status", [("exit 7", 7), ("kill -ABRT $$", 128 + signal.SIGABRT),
                                            ("exec no-such-program", 127)])
def test_the_exit_status_is_the_commands(share, script, status):
    assert share("sh", "-c", f"ulimit -c 0; {script}").wait(check=False).returncode == status


def test_the_command_has_runs_environment_and_the_callers_signals_and_limits(bareverbs, share):
    script = "grep -h -e ^SigBlk -e ^SigIgn -e 'open files' /proc/self/status /proc/self/limits"
    process = share("--", "sh", "-c", f"{script}; printenv BAREVERBS_DEVICE LD_PRELOAD").wait()
    *inherited, device, libraries = process.stdout.splitlines()
    assert inherited == bareverbs.call("sh", "-c", script).stdout.splitlines()
    assert device == CARD and "libbareverbs.so" in libraries


def test_a_signal_goes_to_the_command_which_keeps_its_card_meanwhile(share):
    script = """if True:
        import glob, os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("waiting", flush=True)
        signal.sigwait([signal.SIGTERM])
        print(len(glob.glob(f"/dev/shm/bareverbs-share-*-{os.getppid()}")))"""
    process = share("--", sys.executable, "-c", script).wait_until("waiting")
    process.send_signal(signal.SIGTERM)
    assert process.wait().stdout.split() == ["waiting", "1"]


def test_without_a_command_it_tells_systemd_and_lasts_until_a_signal(share, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        systemd.settimeout(120)
        owner = share(env={"NOTIFY_SOCKET": "notify"})
        assert systemd.recv(64) == b"READY=1"
    assert owner.stdout == f"sharing {CARD}\n" and socket_of(owner).is_socket()
    owner.send_signal(signal.SIGUSR1)

    # The hello and the answer keep this form in every release.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
        client.connect(str(socket_of(owner)))
        client.send(struct.pack("12sI32sI", b"bareverbs", 99, b"7.0", 1))
        magic, _, _, error, reason = struct.unpack("12sI32si256s", client.recv(1024))
    assert magic.startswith(b"bareverbs") and error
    assert reason.startswith(b"the client is bareverbs 7.0 (protocol 99)")

    owner.send_signal(signal.SIGTERM)
    assert owner.wait().stderr == ""
    assert not list(Path("/dev/shm").glob(socket_of(owner).name + ".*"))
    assert not socket_of(owner).exists()
