# SPDX-License-Identifier: MIT
"""tests/run must call nothing a pass that was not one."""
import json

import pytest

GOOD = "echo '[ RUN      ] a'; echo '[       OK ] a'; "
SCRIPTS = {
    "all pass": (GOOD + "echo '[ RUN      ] b'; echo '[       OK ] b'", "2 passed, 0 failed"),
    "skip": (GOOD + "echo '[ RUN      ] b'; echo '[  SKIPPED ] b'", "1 passed, 1 failed"),
    "crash": (GOOD + "echo '[ RUN      ] b'; kill -SEGV $$", "1 passed, 1 failed"),
    "bad exit": (GOOD + "exit 3", "1 passed, 1 failed"),
    "violation": (GOOD + "echo 'bareverbs: model:' 'violation: x' >&2", "1 passed, 1 failed"),
    "hang": ("echo '[ RUN      ] b'; exec sleep 600", "0 passed, 1 failed"),
    "no case": ("true", "0 passed, 1 failed"),
    "plain failure": ("exit 1", "0 passed, 1 failed"),
}


@pytest.mark.parametrize("case", SCRIPTS)
def test_the_last_line_counts_cases(bareverbs, source, tmp_path, case):
    script, total = SCRIPTS[case]
    (tmp_path / "meson-info").mkdir()
    (tmp_path / "meson-info/intro-tests.json").write_text(json.dumps([{
        "name": "sample", "suite": ["bareverbs:unit"], "cmd": ["sh", "-c", script], "env": {},
        "timeout": 0.5 if case == "hang" else 60, "workdir": None, "is_parallel": True}]))
    runner = bareverbs.call(source / "tests/run", "--build", tmp_path, "unit", check=False,
                            violations=True)
    assert runner.stdout.splitlines()[-1] == total
    assert (runner.returncode == 0) == total.endswith(" 0 failed")
