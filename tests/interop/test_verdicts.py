# SPDX-License-Identifier: MIT
"""--require-traffic and --stats, however the processes of a run come to their end."""
import json
import os
import pty
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

REQUIRE = ["--require-traffic"]
TRAFFIC = "open loop write"
WRITTEN = 64 << 10
ENDINGS = {"exit": "", "close": "close", "_exit": "_exit 0", "kill": "raise 9", "exec": "exec"}


@pytest.fixture
def puppet(build):
    return build / "tests/interop/puppet"


def in_a_shell(puppet, orders):
    return ["sh", "-c", '"$0" "$1"; true', puppet, orders]


def lines_of(stats):
    return [json.loads(line) for line in stats.read_text().splitlines()] if stats.exists() else []


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("options", [[], ["--link", "roce", "--address", "10.9.0.1/24"]])
def test_a_run_that_only_opens_its_card_fails(bareverbs, puppet, tmp_path, options):
    stats = tmp_path / "stats"
    run = bareverbs.run(puppet, "open loop", options=[*REQUIRE, "--stats", stats, *options],
                        check=False)
    assert run.returncode == 1 and "no card carried a packet" in run.stderr
    assert bool(lines_of(stats)[0]["tx_frames"]) == bool(options), "the driver's ARP is no traffic"


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_descendant_counts_once_however_it_ends(bareverbs, puppet, tmp_path, ending):
    stats = tmp_path / "stats"
    bareverbs.run(*in_a_shell(puppet, f"{TRAFFIC} {ENDINGS[ending]}"),
                  options=[*REQUIRE, "--stats", stats])
    [line] = lines_of(stats)
    assert 2 * WRITTEN < line["tx_bytes"] == line["rx_bytes"] < 3 * WRITTEN and line["cqes"] == 2


def test_traffic_behind_the_emulated_vfio_counts(bareverbs, puppet):
    bareverbs.run(puppet, f"{TRAFFIC} _exit 0", options=[*REQUIRE, "--device", "ff:00.0"])


# Behind the emulated /dev/vfio the driver has a real card, but the model counts too. So these
# read the driver's own count, which is the third in the run's tally.
REAL_CARD = [*REQUIRE, "--device", "ff:00.0"]
REAL_COUNT = 'od -An -tu8 -j16 -N8 "$BAREVERBS_RUN_TALLY"'


@pytest.mark.parametrize("orders, count", [
    *((f"{TRAFFIC} {ENDINGS[ending]}", 1) for ending in ("exit", "close", "_exit")),
    ("open frame", 1), ("open loop", 0)])
def test_the_driver_counts_for_a_real_card(bareverbs, puppet, orders, count):
    run = bareverbs.run("sh", "-c", f'"$0" "$1" >/dev/null && {REAL_COUNT}', puppet, orders,
                        options=[*REAL_CARD, "--link", "roce", "--address", "10.9.0.1/24",
                                 "--trace"], check=False)
    assert (int(run.stdout), run.returncode) == (count, 1 - count)
    assert "vfio0: command CREATE_QP" in run.stderr
    assert "vfio0: command QUERY_VPORT_COUNTER" not in run.stderr


def test_a_real_card_counts_while_its_process_runs_and_so_before_a_kill(bareverbs, puppet):
    wait = f"until [ $({REAL_COUNT}) = 1 ]; do sleep .01; done"
    bareverbs.run("sh", "-c", f'(echo "$1"; {wait}; echo raise 9) | "$0"; [ $? = 137 ]', puppet,
                  TRAFFIC, options=REAL_CARD)


def test_with_stats_alone_the_program_keeps_the_pid_and_a_kill_loses_nothing(bareverbs, puppet,
                                                                             tmp_path):
    stats = tmp_path / "stats"
    bareverbs.run(puppet, TRAFFIC, options=["--stats", stats])
    run = bareverbs.start(puppet, options=["--stats", stats], stdin=subprocess.PIPE)
    run.popen.stdin.write(TRAFFIC.encode() + b"\n")
    run.popen.stdin.flush()
    run.wait_until("success")
    assert Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text() == ""
    os.killpg(run.pid, signal.SIGKILL)
    assert run.wait(check=False).returncode == -signal.SIGKILL
    eventually(lambda: len(lines_of(stats)) == 2)
    whole, killed = lines_of(stats)
    assert list(killed) == list(whole) and killed["pid"] == run.pid
    assert killed["tx_bytes"] == whole["tx_bytes"] > WRITTEN


def test_the_line_is_there_when_the_program_has_ended_by_underscore_exit(bareverbs, puppet,
                                                                         tmp_path):
    """Even with no keeper, as under `bareverbs env`."""
    stats = tmp_path / "stats"
    run = bareverbs.run("env", f"BAREVERBS_STATS={stats}", puppet, f"{TRAFFIC} _exit 3",
                        check=False)
    assert run.returncode == 3
    assert [line["cqes"] for line in lines_of(stats)] == [2]


def test_many_killed_descendants_each_leave_a_line(bareverbs, puppet, tmp_path):
    stats = tmp_path / "stats"
    bareverbs.run("sh", "-c", 'for i in $(seq 20); do "$0" "$1" & done; wait', puppet,
                  f"{TRAFFIC} raise 9", options=[*REQUIRE, "--stats", stats])
    assert len({line["pid"] for line in lines_of(stats)}) == len(lines_of(stats)) == 20


def test_traffic_counts_for_each_run_around_it_and_is_demanded_only_where_asked(bareverbs, build,
                                                                                puppet):
    cli = build / "cli/bareverbs"
    inner = shlex.join(map(str, [cli, "run", *REQUIRE, puppet, TRAFFIC]))
    bareverbs.run("sh", "-ec", f"'{cli}' run true; {inner}", options=REQUIRE)
    idle = bareverbs.run("sh", "-c", f"{inner} && '{cli}' run --require-traffic true",
                         options=REQUIRE, check=False)
    assert idle.returncode == 1 and idle.stderr.count("no card carried") == 1


def test_a_descendant_in_other_namespaces_or_of_another_user_counts(bareverbs, puppet):
    if os.geteuid() == 0:
        bareverbs.run(puppet, f"setuid {TRAFFIC}", options=REQUIRE)
    bareverbs.run("unshare", "--map-root-user", "--net", "--pid", "--fork", puppet, TRAFFIC,
                  options=REQUIRE)


@pytest.mark.parametrize("script, status", [("exit 7", 7), ("kill -TERM $$", -signal.SIGTERM),
                                            ("exec /nonexistent", 127)])
def test_a_program_that_fails_keeps_its_status(bareverbs, script, status):
    assert bareverbs.run("sh", "-c", script, options=REQUIRE, check=False).returncode == status


def test_signals_reach_the_program_and_a_kill_takes_it_along(bareverbs):
    script = "trap 'echo usr1' USR1; trap 'echo term' TERM; echo $$; while :; do sleep .02; done"
    run = bareverbs.start("sh", "-c", script, options=REQUIRE).wait_until("\n")
    status = Path(f"/proc/{int(run.stdout)}/stat")
    for number, word in (signal.SIGUSR1, "usr1"), (signal.SIGTERM, "term"):
        run.send_signal(number)
        run.wait_until(word)
    run.send_signal(signal.SIGKILL)

    def ended():
        try:
            return ") Z " in status.read_text()
        except OSError:
            return True
    eventually(ended)


def test_the_program_starts_with_the_signals_and_descriptors_that_it_would_have(bareverbs,
                                                                                tmp_path):
    def prepare():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    for command in ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]:
        seen = {bareverbs.run(*command, options=options, preexec_fn=prepare, check=False).stdout
                for options in ([], REQUIRE, ["--stats", tmp_path / "stats"])}
        assert len(seen) == 1 and "" not in seen


def test_an_interrupt_from_the_terminal_arrives_once(bareverbs, build):
    script = ("import signal; both = {signal.SIGINT, signal.SIGUSR1}\n"
              "signal.pthread_sigmask(signal.SIG_BLOCK, both); print('ready', flush=True)\n"
              "while print(signal.sigwaitinfo(both)[1], flush=True) is None: pass")
    master, slave = pty.openpty()
    run = bareverbs.start("/usr/bin/python3", "-Sc", script, options=REQUIRE, stdin=slave,
                          preexec_fn=lambda: os.close(os.open(os.ttyname(slave), os.O_RDWR)))
    run.wait_until("ready")
    run.send_signal(signal.SIGSTOP)  # so that a second interrupt cannot merge with the first
    os.write(master, b"\x03")
    run.wait_until("128")
    run.send_signal(signal.SIGUSR1)
    run.send_signal(signal.SIGCONT)
    run.wait_until("\n0\n")
    run.end()
    assert run.stdout.split() == ["ready", "128", "0"]
    os.close(master)
    os.close(slave)


def test_runs_leave_nothing_in_dev_shm(bareverbs, build, puppet, tmp_path):
    script = """
        mount -t tmpfs tmpfs /dev/shm
        "$0" run --require-traffic -- sh -c 'kill -9 $PPID; exec sleep 60'
        ls /dev/shm
        "$0" run --require-traffic --stats "$2" -- "$1" 'open loop write' >/dev/null
        while [ -n "$(ls /dev/shm)" ]; do sleep .01; done"""
    done = bareverbs.call("unshare", "--mount", "--map-root-user", "sh", "-c", script,
                          build / "cli/bareverbs", puppet, tmp_path / "stats")
    assert done.stdout.startswith("bareverbs-run.")


def test_the_first_process_of_a_container_has_no_child_but_its_own(bareverbs, build, puppet,
                                                                   tmp_path):
    stats = tmp_path / "stats"
    bareverbs.call("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc",
                   build / "cli/bareverbs", "run", "--fabric", bareverbs.fabric, "--stats", stats,
                   "perl", "-e", "fork or exec @ARGV; 1 while wait > 0", puppet,
                   f"{TRAFFIC} raise 9")
    assert [line["cqes"] for line in lines_of(stats)] == [2]
