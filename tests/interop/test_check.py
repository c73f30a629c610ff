# SPDX-License-Identifier: MIT
"""`bareverbs run --check`: each wrong program fails, and its right twin is silent."""
import re

import pytest

PREFIX = "bareverbs: check: "
EMULATED = ["--device", "ff:00.0"]

# The kind, some words of the cause, and the function that made the call.
FINDINGS = {
    "changed_buffer": ("changed-buffer", "256-byte write", "changed_buffer"),
    "changed_between_reads": ("changed-buffer", "256-byte write", "changed_between_reads"),
    "changed_batch": ("changed-buffer", "256-byte write", "changed_batch"),
    "deregistered": ("deregistered", "under a write", "deregistered"),
    "deregistered_receive": ("deregistered", "under a receive", "deregistered_receive"),
    "destroyed": ("abandoned", "destroyed or reset under a write", "post_last_words"),
    "unflushed": ("abandoned", "destroyed or reset under a write", "unflushed"),
    "post_last_words": ("abandoned", "ended with its process", "post_last_words"),
    "unmapped": ("unmapped", "until munmap", "buffer_make"),
    "unfenced": ("unfinished-read", "has yet to fill", "forward"),
    "fenced_inline": ("unfinished-read", "has yet to fill", "forward"),
    "inline_in_list": ("unfinished-read", "has yet to fill", "inline_in_list"),
    "inline_in_batch": ("unfinished-read", "has yet to fill", "inline_in_batch"),
    "fenced_elsewhere": ("unfinished-read", "has yet to fill", "forward"),
    "told_of_read": ("unfinished-read", "has yet to fill", "forward"),
    "flagged_read": ("unfinished-read", "has yet to fill", "forward"),
    "empty_region": ("not-portable", "a region has no bytes", "empty_region"),
    "small_send_cq": ("cq-overrun", "8 entries, and 9 signaled", "small_send_cq"),
    "small_receive_cq": ("cq-overrun", "all its 8 entries", "small_receive_cq"),
    "unsignaled": ("unsignaled", "none of its .* requests", "unsignaled"),
    "lost_event": ("lost-event", "armed with 1 unpolled", "lost_event"),
}

# These need neither the model's timing nor its view of memory.
ON_ANY_CARD = ["deregistered_receive", "unfenced", "fenced_inline", "fenced_elsewhere",
               "empty_region", "small_send_cq", "small_receive_cq", "unsignaled"]

# What the wrong program says when it notices.
TIMINGS = {
    "early_read": "byte 0",
    "poll_once": "the one poll found nothing",
    "poll_once_more": "the one poll succeeded 0 times",
    "first_of_two": "byte 0",
    "across_qps": "byte 0",
    "spinning": "not done after a pause",
    "overtaken_read": "byte 0",
    "early_receive": "byte 0",
    "empty_event": "an event came with no completion",
}


@pytest.fixture
def program(build):
    return build / "tests/check/mistakes"


@pytest.fixture
def check(bareverbs, program):
    def run(*arguments, options=(), command=None):
        return bareverbs.run(*(command or [program, *arguments]), check=False,
                             options=["--check", *options])
    return run


def findings(process):
    return [line.removeprefix(PREFIX) for line in process.stderr.splitlines()
            if line.startswith(PREFIX)]


def assert_silent(process):
    assert (process.returncode, process.stdout, process.stderr) == (0, "done\n", "")


def assert_found(process, name):
    kind, cause, function = FINDINGS[name]
    assert (process.returncode, process.stdout) == (1, "done\n"), process
    line, *more = findings(process)
    assert not more or name == "small_send_cq", "only there may the foretold overrun follow"
    assert re.fullmatch(rf"{kind}: .*{cause}.*; .{{20,}}; \w+ at (.* < )?{function} \(\w+\.c:\d+\)"
                        r".* < main \(mistakes\.c:\d+\)", line)


@pytest.mark.parametrize("name", FINDINGS)
def test_a_mistake_is_found_once_and_its_twin_is_not(check, name):
    assert_found(check(name, "wrong"), name)
    assert_silent(check(name, "right"))
    assert_silent(check(name, "right", options=["--link", "roce", "--fault", "seed=5"]))


@pytest.mark.parametrize("name", ON_ANY_CARD)
def test_the_driver_finds_a_mistake_through_vfio(check, name):
    assert_found(check(name, "wrong", options=EMULATED), name)
    assert_silent(check(name, "right", options=EMULATED))


@pytest.mark.parametrize("name", TIMINGS)
def test_timing_alone_exposes_a_mistake_with_any_seed(check, name):
    for seed in range(3):
        options = ["--fault", f"seed={seed}"]
        wrong = check(name, "wrong", options=options)
        assert wrong.returncode and TIMINGS[name] in wrong.stderr and not wrong.stdout, wrong
        assert_silent(check(name, "right", options=options))


def test_order_across_qps_is_broken_between_processes_too(check):
    """A receiver that a loaded machine keeps waiting can miss its one chance to look."""
    assert any("byte 0" in check("across_processes", "wrong").stderr for _ in range(5))
    assert_silent(check("across_processes", "right"))


@pytest.mark.parametrize("name", ["early_read", "poll_once", "first_of_two", "across_qps",
                                  "changed_buffer", "destroyed", "unsignaled", "empty_region"])
def test_without_the_option_the_same_mistake_passes(bareverbs, program, name):
    assert_silent(bareverbs.run(program, name, "wrong"))


def test_a_sleep_that_is_not_for_the_event_loses_none(check):
    assert_silent(check("unhurried", "right"))


def test_a_seed_fixes_the_timing(check):
    first, again, other = (check("count_polls", "right", options=["--fault", f"seed={seed}"]).stdout
                           for seed in (1, 1, 2))
    assert first == again != other
    assert min(map(int, first.split()[:-1])) > 2


def test_a_thread_with_a_small_stack_can_report(check):
    [line] = findings(check("changed_on_small_stack", "wrong"))
    assert re.search(r" < change_wrongly \(findings.c:\d+\)$", line)


def test_repeats_are_folded_by_their_whole_stack(check):
    first, second = findings(check("changed_twice", "wrong"))
    assert "first_caller" in first and "second_caller" in second


@pytest.mark.parametrize("suppression, left", [
    ("changed-buffer", 0), ("ALL", 0), ("changed-buffer:first_caller", 1), ("all:findings.c", 0),
    ("unmapped", 2), ("changed-buffer:no_such_function", 2),
    ("changed-buffer:first_caller, changed-buffer:second_caller", 0)])
def test_a_finding_can_be_suppressed(check, suppression, left):
    done = check("changed_twice", "wrong", options=["--suppress", suppression])
    assert (len(findings(done)), done.returncode) == (left, min(left, 1))


@pytest.mark.parametrize("options, words", [
    (["--check", "--suppress", "changed"], 'no finding is called "changed"; the names are '),
    (["--check", "--suppress", "asan:main"], "asan takes no place"),
    (["--suppress", "all"], "--suppress needs --check"),
    (["--poison-sends"], "--poison-sends needs --check")])
def test_a_misused_option_is_refused(bareverbs, options, words):
    done = bareverbs.run("true", options=options, check=False)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize("ending", ["", "_exit", "kill"])
def test_a_descendant_fails_the_run_however_it_ends(check, program, ending):
    """Its own output is thrown away, as a test runner does, so the run repeats the finding."""
    def run(twin):
        return check(command=["sh", "-c", f'for i in 1 2; do ("$0" changed_buffer {twin} {ending};'
                                          " true) 2>/dev/null; done", program])
    wrong, right = run("wrong"), run("right")
    assert (wrong.returncode, len(findings(wrong))) == (1, 1) and "2 findings" in wrong.stderr
    assert (right.returncode, right.stderr) == (0, "")


def test_a_failing_program_keeps_its_status(check, program):
    assert check(command=["sh", "-c", '"$0" empty_region wrong; exit 7', program]).returncode == 7


def test_the_variable_alone_fails_the_process(bareverbs, program):
    def run(name, twin):
        return bareverbs.run("env", "BAREVERBS_CHECK=1", program, name, twin, check=False)
    for name in "changed_buffer", "post_last_words":
        assert_found(run(name, "wrong"), name)
        assert_silent(run(name, "right"))


def test_the_example_is_wrong_as_the_manual_says(check, bareverbs, build, source):
    example = build / "examples/reused_buffer"
    assert "arrived: first" in bareverbs.run(example).stdout
    done = check(command=[example])
    [line] = findings(done)
    assert done.returncode == 1 and "arrived: second" in done.stdout
    assert line.partition(" posted at ")[0] in (source / "docs/testing.md").read_text()
