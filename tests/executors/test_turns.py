"""The queue in which jobs take turns, and its batches."""

import asyncio
from contextlib import closing

import pytest

from nasion.executors import Canceled
from nasion.executors._ray_pools import BATCH_SHARE, ModelCall, TurnQueue, fill_batch


@pytest.fixture(autouse=True)
def loop():
    """Futures need one. It is never run, since Playwright may have left its own running here."""
    with closing(asyncio.new_event_loop()) as own:
        asyncio.set_event_loop(own)
        yield
        asyncio.set_event_loop(None)


def ask(queue, jobs, canceled=None, **needs):
    calls = [ModelCall(job, canceled or asyncio.Event(), "", None, **needs) for job in jobs]
    return [queue.ask(call) for call in calls]


def take(queue):
    return queue.pop(lambda _: True)


def test_jobs_take_turns_however_much_each_has_waiting():
    ask(queue := TurnQueue(), "aaaabbc")

    assert "".join(take(queue).job for _ in range(7)) == "abcabaa"
    assert take(queue) is None


def test_a_batch_mixes_jobs_up_to_the_token_budget():
    ask(queue := TurnQueue(), "aaabc", tokens=10, mates="zuna")

    assert [call.job for call in fill_batch(queue, take(queue), 35)] == ["a", "b", "c"]


def test_a_batch_leaves_half_of_a_jobs_work_for_the_next():
    ask(queue := TurnQueue(), "a" * 2 * BATCH_SHARE, tokens=1, mates="zuna")

    assert len(fill_batch(queue, take(queue), 1000)) == BATCH_SHARE


def test_other_models_and_retried_work_stay_out_of_a_batch():
    ask(queue := TurnQueue(), "ab", mates=None)
    ask(queue, "c", mates="zuna")
    ask(queue, "d", mates="other")

    assert [len(fill_batch(queue, take(queue), 1000)) for _ in range(3)] == [1, 1, 1]
    assert take(queue).job == "d"


def test_a_closed_queue_leaves_no_one_waiting():
    [early] = ask(queue := TurnQueue(), "a")

    queue.close()
    [late] = ask(queue, "b")

    assert [type(result.exception()) for result in (early, late)] == [Canceled, Canceled]


def test_a_canceled_jobs_calls_leave_the_queue():
    results = ask(queue := TurnQueue(), "aa", canceled := asyncio.Event())
    canceled.set()

    queue.drop_canceled()

    assert take(queue) is None
    assert [type(result.exception()) for result in results] == [Canceled, Canceled]
