# SPDX-License-Identifier: MIT
"""Captures and counters on a full disk, under `ulimit -f`, and to a FIFO."""
import json
import os
import struct
import subprocess

import pytest

HEADER = 24


@pytest.fixture
def demo(bareverbs, build):
    """Runs one RDMA write with these options of `run`, behind the words of `prefix`."""
    def run(*options, prefix=(), **keywords):
        return bareverbs.run(*prefix, build / "examples/rdma_write", options=options, **keywords)
    return run


def records(data):
    """How many a capture has. It must end with the last of them."""
    at, count = HEADER, 0
    while at < len(data):
        stored, length = struct.unpack_from("<II", data, at + 8)
        assert 0 < stored == length
        at, count = at + 16 + stored, count + 1
    assert at == len(data)
    return count


def test_a_full_disk_leaves_only_whole_records(bareverbs, build, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    script = """
        set -e; cd "$1"; build=$2; fabric=$3
        demo() {
            "$build/cli/bareverbs" run --fabric "$fabric" --pcap disk/pcap --stats disk/stats \\
                -- "$build/examples/rdma_write"
        }
        mount -t tmpfs -o size=$((2 * $(getconf PAGESIZE))) tmpfs disk
        printf '{"pad": "%*s"}\\n' $(($(getconf PAGESIZE) - 32)) '' >disk/stats
        while ! demo 2>&1 | grep 'the capture ends here'; do :; done
        cp disk/pcap full
        mount -o remount,size=16m disk
        demo; cp disk/pcap disk/stats ."""
    done = bareverbs.call("unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh",
                          tmp_path, build, bareverbs.fabric)
    full, later = ((tmp_path / name).read_bytes() for name in ("full", "pcap"))
    assert "No space left on device" in done.stdout
    assert later.startswith(full) and records(later) > records(full) > 0
    lines = (tmp_path / "stats").read_text().splitlines()
    assert [json.loads(line) for line in lines][-1]["tx_packets"] > 0


@pytest.mark.parametrize("keep", [-1, HEADER + 7, 10], ids=["packet", "its-header", "file-header"])
def test_a_capture_that_was_cut_short_is_mended(demo, tmp_path, keep):
    capture = tmp_path / "pcap"
    demo("--pcap", capture)
    whole = capture.read_bytes()
    capture.write_bytes(whole[:keep])
    demo("--pcap", capture)
    assert records(capture.read_bytes()) > (records(whole) if keep < 0 else 0)


def test_a_capture_with_damage_inside_is_refused_and_kept(demo, tmp_path):
    capture = tmp_path / "pcap"
    demo("--pcap", capture)
    damaged = capture.read_bytes()[:HEADER] + b"\xff" * 40 + capture.read_bytes()[HEADER:]
    capture.write_bytes(damaged)
    assert f"damaged at byte {HEADER}" in demo("--pcap", capture, check=False).output
    assert capture.read_bytes() == damaged


def test_counters_start_on_a_line_of_their_own(demo, tmp_path):
    stats = tmp_path / "stats"
    stats.write_text('{"pid": 1')
    demo("--stats", stats)
    torn, *lines = stats.read_text().splitlines()
    assert torn == '{"pid": 1' and lines and all(json.loads(line)["pid"] for line in lines)


@pytest.mark.parametrize("options", [[], ["--device", "ff:00.0"]], ids=["embedded", "vfio"])
@pytest.mark.parametrize("limit", [0, 4096, 1 << 20, 512 << 20])
def test_a_limit_on_file_size_never_kills(bareverbs, limit, options):
    """Through a pipe, since the limit holds for the output too."""
    done = bareverbs.run("sh", "-c", f"(prlimit --fsize={limit} ibv_devinfo; echo $?) 2>&1 | cat",
                         options=options)
    status = done.stdout.splitlines()[-1]
    assert int(status) not in range(124, 255)
    if limit == 512 << 20:
        assert "PORT_ACTIVE" in done.stdout
    else:
        assert "PORT_ACTIVE" in done.stdout or "ulimit -f" in done.stdout


def test_files_at_the_limit_on_size_stop_growing(demo, tmp_path):
    limit, capture, stats = 512 << 20, tmp_path / "pcap", tmp_path / "stats"
    demo("--pcap", capture)
    with capture.open("r+b") as file:
        for at in range(HEADER, limit, 1 << 16):
            length = min((1 << 16), limit - 8 - at) - 16
            os.pwrite(file.fileno(), struct.pack("<4I", 0, 0, length, length), at)
        file.truncate(limit - 8)
    stats.touch()
    os.truncate(stats, limit)
    done = demo("--pcap", capture, "--stats", stats, prefix=["prlimit", f"--fsize={limit}"])
    assert "takes no more: File too large" in done.stderr
    assert "BAREVERBS_STATS: File too large" in done.stderr
    assert (capture.stat().st_size, stats.stat().st_size) == (limit - 8, limit)
    capture.unlink()


def test_counters_reach_the_reader_of_a_fifo(bareverbs, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    bareverbs.run("ibv_devinfo", options=["--stats", fifo])
    assert json.loads(os.read(reader, 65536).splitlines()[0])["commands"] > 0
    os.close(reader)


def test_a_fifo_that_nobody_reads_is_named_and_does_no_harm(bareverbs, tmp_path):
    hold = ("import signal, sys; from pyverbs.device import Context\n"
            "signal.signal(signal.SIGPIPE, signal.SIG_DFL)\n"
            "with Context(name='model0'): print('open', flush=True); sys.stdin.read()")
    fifos = {name: tmp_path / name for name in ("unopened", "left", "full")}
    for fifo in fifos.values():
        os.mkfifo(fifo)
    left, full = (os.open(fifos[name], os.O_RDWR | os.O_NONBLOCK) for name in ("left", "full"))
    os.write(full, bytes(1 << 24))
    runs = {name: bareverbs.start("/usr/bin/python3", "-c", hold, options=["--stats", fifo],
                                  stdin=subprocess.PIPE) for name, fifo in fifos.items()}
    runs["left"].wait_until("open")
    os.close(left)
    for run in runs.values():
        run.popen.stdin.close()
    assert "nobody has opened it for reading" in runs["unopened"].wait(check=False).stderr
    assert "Broken pipe" in runs["left"].wait().stderr
    assert "its reader takes nothing" in runs["full"].wait().stderr
    os.close(full)
