# SPDX-License-Identifier: MIT
"""However a program waits, its message reaches it. The programs are in waiting.c."""
import pytest


@pytest.fixture
def waiting(bareverbs, build):
    def run(way):
        assert not bareverbs.run(build / "tests/interop/waiting", way).stderr
    return run


@pytest.mark.parametrize("way", ["call", "poll", "memory"])
def test_prompt_and_late_answers_all_arrive(waiting, way):
    waiting(way)


def test_an_event_does_not_wake_the_drivers_thread(waiting):
    waiting("one-way")


@pytest.mark.parametrize("way", ["interrupted", "restarted"])
def test_a_signal_in_a_wait_for_an_event_acts_as_in_a_read(waiting, way):
    waiting(way)


def test_a_poll_finds_what_came_while_it_yielded(waiting):
    waiting("yield")


@pytest.mark.parametrize("options, answer", [([], "yes"), (["--no-direct"], "no")])
def test_the_model_runs_in_ucxs_progress_only_if_it_invites_ucx(bareverbs, build, options, answer):
    run = bareverbs.run(build / "tests/interop/waiting", "ucx", options=options)
    assert run.stdout.strip() == answer
