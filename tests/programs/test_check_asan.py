# SPDX-License-Identifier: MIT
"""Under --check, AddressSanitizer reports a touch of a buffer that the card has."""
import pytest

SOURCES = [*(f"tests/check/{name}.c" for name in ("mistakes", "findings", "timing")),
           *(f"tests/support/{name}.c" for name in "exit pair pattern rendezvous rig work".split())]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_touch_of_a_buffer_in_flight_is_reported(bareverbs, source, tmp_path, compiler):
    program = tmp_path / "mistakes"
    bareverbs.call(compiler, "-fsanitize=address", "-D_GNU_SOURCE", "-I.", "-Icommon", "-Iinclude",
                   "-w", *SOURCES, "-libverbs", "-o", program, cwd=source)

    def is_reported(name, twin, *options):
        log = tmp_path / "report"
        done = bareverbs.run(program, name, twin, options=["--check", *options], check=False,
                             env={"ASAN_OPTIONS": f"log_path={log}:symbolize=0:detect_leaks=0"})
        reports = list(tmp_path.glob("report.*"))
        assert bool(done.returncode) == bool(reports) and not done.stderr, done
        for report in reports:
            assert "use-after-poison" in report.read_text()
            report.unlink()
        return bool(reports)

    for bus in [], ["--device", "ff:00.0"]:
        for name in "touched_result", "touched_receive", "touched_leftover":
            assert is_reported(name, "wrong", *bus)
            assert not is_reported(name, "right", *bus)
    assert not is_reported("touched_result", "wrong", "--suppress", "asan")
    assert not is_reported("early_receive", "right")

    # To read what is being sent is allowed.
    assert not is_reported("touched_source", "wrong")
    assert is_reported("touched_source", "wrong", "--poison-sends")
    assert not is_reported("touched_source", "right", "--poison-sends")
