# SPDX-License-Identifier: MIT
"""Programs built with a sanitizer run without a false alarm, and their own mistakes are found."""
import pytest

HELPERS = [f"tests/support/{name}.c" for name in ("exit", "pair", "pattern", "rig", "work")]
BUSES = {"embedded": [], "vfio": ["--device", "ff:00.0"]}

# With no quarantine, free() unmaps a large block at once.
SETTINGS = "detect_leaks=1:quarantine_size_mb=0"

MISTAKES = {
    "address,undefined": {"overflow": "heap-buffer-overflow", "crash": "SEGV on unknown address",
                          "leak": "detected memory leaks"},
    "thread": {"race": "data race", "crash": "SEGV on unknown address"},
    "leak": {"leak": "detected memory leaks"},
}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("sanitizer", MISTAKES)
def test_a_sanitized_program_runs(bareverbs, source, tmp_path, compiler, sanitizer):
    program = tmp_path / "program"
    bareverbs.call(compiler, f"-fsanitize={sanitizer}", "-D_GNU_SOURCE", "-I.", "-Icommon",
                   "-Iinclude", "-w", "tests/programs/sanitized.c", *HELPERS, "-libverbs", "-o",
                   program, cwd=source)

    def run(*arguments, log="stderr", **keywords):
        env = {f"{tool}SAN_OPTIONS": f"log_path={log}:symbolize=0" for tool in "ALT"}
        env["ASAN_OPTIONS"] += ":" + SETTINGS
        return bareverbs.run(program, *arguments, env=env, **keywords)

    for options in BUSES.values():
        done = run(options=options)
        assert (done.stdout, done.stderr) == ("done\n", "")
    scripted = bareverbs.run("env", "-u", "ASAN_OPTIONS", program)
    assert (scripted.stdout, scripted.stderr) == ("done\n", "")
    for mistake, words in MISTAKES[sanitizer].items():
        assert run(mistake, log=tmp_path / mistake, check=False).returncode
        assert any(words in report.read_text() for report in tmp_path.glob(f"{mistake}.*"))
