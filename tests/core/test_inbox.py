"""The bounded queue in front of a slow application."""

import pytest

from sansmcp_core import Changed, Gap, Notified, Progressed, ResourceUpdated, ToolsListChanged, Warned, models
from sansmcp_core.machine.inbox import Inbox


def log(number):
    params = models.LoggingMessageNotificationParams(level="info", data=number)
    return Notified(models.LoggingMessageNotification(params=params), params)


def news(name):
    return Notified(models.Notification(method=name))


def through(limit, *events):
    inbox = Inbox(limit)
    for event in events:
        inbox.put(event)
    assert inbox
    found = list(iter(inbox.get, None))
    assert not inbox
    return found


def dropped(count):
    return Warned(f"{count} notifications were dropped unread (Limits.max_queued_notifications)")


def test_a_change_that_is_already_waiting_for_the_same_call_is_not_repeated():
    mine, theirs = Changed("mine", ToolsListChanged()), Changed("theirs", ToolsListChanged())
    assert through(9, mine, log(1), mine, theirs, log(1)) == [mine, log(1), theirs, log(1)]


def test_old_progress_goes_without_a_word():
    assert [event.progress for event in through(2, *(Progressed(None, n, None, None) for n in range(5)))] == [3, 4]


def test_old_logs_go_first_and_are_counted_once():
    assert through(3, news("a"), *map(log, range(100))) == [news("a"), log(98), dropped(98), log(99)]


def test_a_log_never_pushes_out_something_else():
    assert through(2, news("a"), news("b"), log(1)) == [news("a"), dropped(1), news("b")]


def test_with_nothing_expendable_the_oldest_goes():
    assert through(1, news("a"), news("b")) == [dropped(1), news("b")]


def test_a_lost_change_is_a_gap():
    changes = [Changed("call", ResourceUpdated(f"a:{number}")) for number in range(4)]
    gap = Changed("call", Gap("over 2 changes waited (Limits.max_queued_notifications)"))
    assert through(2, *changes) == [gap, *changes[2:]]


@pytest.mark.parametrize(
    "event_of",
    [
        lambda text: log({"lines": [text]}),
        lambda text: Progressed(None, 1, None, text),
        lambda text: Changed(object(), ResourceUpdated(text)),
    ],
    ids=["log", "progress", "change"],
)
def test_large_events_fill_it_sooner_and_reading_makes_room_again(event_of):
    inbox, text = Inbox(1024), "x" * 10_000_000
    for _ in range(2):
        for _ in range(100):
            inbox.put(event := event_of(text))
        *earlier, last = iter(inbox.get, None)
        assert 5 <= len(earlier) <= 6 and last is event  # six fit, and a loss may be reported


def test_one_event_is_never_too_large():
    events = [log(1), log("x" * 70_000_000)]
    assert through(9, *events) == events
