import threading

import pytest

from nasion.engine.cluster.turns import BATCH_SHARE, Ticket, TurnQueue
from nasion.engine.workers import Canceled


def queued(*jobs, canceled=None, **needs):
    queue = TurnQueue()
    tickets = [Ticket(job, canceled or threading.Event(), "", None, **needs) for job in jobs]
    for ticket in tickets:
        queue.put(ticket)
    return queue, tickets


def take(queue):
    return queue.take(0, lambda _: True)


def test_jobs_take_turns_however_much_each_has_waiting():
    queue, _ = queued(*"aaaabbc")

    assert "".join(take(queue).job for _ in range(7)) == "abcabaa"
    assert take(queue) is None


def test_a_batch_mixes_jobs_up_to_the_token_budget():
    queue, _ = queued(*"aaabc", tokens=10, mates="zuna")

    assert [ticket.job for ticket in queue.fill_batch(take(queue), 35)] == ["a", "b", "c"]


def test_a_batch_leaves_half_of_a_jobs_work_for_the_next():
    queue, _ = queued(*"a" * 2 * BATCH_SHARE, tokens=1, mates="zuna")

    assert len(queue.fill_batch(take(queue), 1000)) == BATCH_SHARE


def test_other_models_and_retried_work_stay_out_of_a_batch():
    queue, _ = queued(*"ab", mates=None)
    queue.put(Ticket("c", threading.Event(), "", None, mates="zuna"))
    queue.put(Ticket("d", threading.Event(), "", None, mates="other"))

    assert [len(queue.fill_batch(take(queue), 1000)) for _ in range(3)] == [1, 1, 1]
    assert take(queue).job == "d"


def test_a_closed_queue_leaves_no_one_waiting():
    queue, [early] = queued("a")

    queue.close()
    queue.put(late := Ticket("b", threading.Event(), "", None))

    assert [type(ticket.future.exception(0)) for ticket in (early, late)] == [Canceled, Canceled]


def test_a_canceled_jobs_requests_leave_the_queue():
    queue, tickets = queued(*"aa", canceled=(canceled := threading.Event()))
    canceled.set()

    queue.drop_canceled()

    assert take(queue) is None
    with pytest.raises(Canceled):
        tickets[1].future.result(0)
