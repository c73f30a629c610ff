# SPDX-License-Identifier: MIT
"""tests/guest/run, as people use it."""
import pytest


@pytest.fixture
def run(bareverbs, source):
    return lambda *words: bareverbs.call(source / "tests/guest/run", "--fabric", bareverbs.fabric,
                                         *words, timeout=600, check=False)


def test_words_streams_and_status_pass_through_and_only_shares_are_written(run, tmp_path):
    shared = tmp_path / "shared, with 'quotes'"
    shared.mkdir()
    (tmp_path / "kept").write_text("host\n")
    script = ('ibv_devinfo; cat "$2/kept"; echo guest >"$2/kept"; echo "$WORD" >"$1/new"; '
              "echo complaint >&2; exit 42")
    done = run("--link", "roce", "--share", shared, "--env", "WORD=$a 'b'\n",
               "--kernel-log", tmp_path / "log", "--", "sh", "-c", script, "sh", shared, tmp_path)
    assert done.returncode == 42, repr(done)
    assert "vfio0" in done.stdout and "Ethernet" in done.stdout and done.stdout.endswith("host\n")
    assert "complaint\n" in done.stderr
    assert (shared / "new").read_text() == "$a 'b'\n\n"
    assert (tmp_path / "kept").read_text() == "host\n"
    assert "[15b3:101d]" in (tmp_path / "log").read_text()


def test_a_tap_reaches_the_host_and_time_runs_out(netns, source):
    netns.call("sh", "-ec", "PATH=$PATH:/usr/sbin; ip tuntap add tap0 mode tap; "
               "ip address add 10.9.0.1/24 dev tap0; ip link set tap0 up")
    done = netns.call(source / "tests/guest/run", "--no-card", "--tap", "tap0", "--address",
                      "10.9.0.2/24", "--timeout", "8", "--", "/run/guest/busybox", "ping",
                      "10.9.0.1", timeout=600, check=False)
    assert done.returncode == 124, repr(done)
    assert "bytes from 10.9.0.1" in done.stdout and "still running after 8 s" in done.stderr


@pytest.mark.parametrize("words, status, message", [
    (["--fault", "lsos=1"], 125, "lsos"),
    (["--share", "/no/such/folder"], 2, "/no/such/folder is not a folder"),
    (["--address", "10.0.0.1/8"], 2, "--address needs --tap"),
])
def test_a_bad_option_is_named(run, words, status, message):
    done = run(*words, "--", "true")
    assert done.returncode == status and message in done.stderr, repr(done)
