"""How a worker collects a task's log, and how the command logs it again."""

import contextlib
import logging
import threading
from datetime import UTC, datetime

import pytest

from lifecycle.engine.zones.worker_log import replay, wanted_level
from lifecycle.host.parallel import run_in_parallel
from lifecycle.state.rows import LogEntry
from lifecycle.workers.task_log import TaskLog, TaskLogHandler, log_to_no_task

log = logging.getLogger("lifecycle.example")


@pytest.fixture
def handler(caplog):
    caplog.set_level(logging.WARNING, "lifecycle")
    with contextlib.closing(TaskLogHandler()) as handler:
        yield handler


def messages(task_log, redact=str):
    return [entry.message for entry in task_log.entries(redact)]


def in_a_thread_without_context(*calls):
    thread = threading.Thread(target=lambda: [call() for call in calls])
    thread.start()
    thread.join()


def test_tasks_that_run_at_once_get_their_own_records_at_their_own_levels(handler):
    logs, both = {"a": TaskLog(logging.DEBUG), "b": TaskLog(logging.INFO)}, threading.Barrier(2, timeout=60)

    def run(name):
        with handler.collecting(logs[name]):
            both.wait()
            log.debug("detail of %s", name)
            run_in_parallel({"child": lambda: log.info("request of %s", name)})
            in_a_thread_without_context(lambda: log.info("of either"))
            both.wait()

    run_in_parallel({"a": lambda: run("a"), "b": lambda: run("b")})
    assert (messages(logs["a"]), messages(logs["b"])) == (["detail of a", "request of a"], ["request of b"])


def test_the_only_task_gets_the_records_of_a_librarys_threads_but_not_the_workers_own(handler):
    with handler.collecting(task_log := TaskLog(logging.INFO)):
        in_a_thread_without_context(lambda: log.info("library"), log_to_no_task, lambda: log.info("cleanup"))
    log.warning("afterwards")
    assert messages(task_log) == ["library"]


def test_records_are_made_only_while_a_task_wants_them(handler):
    with handler.collecting(TaskLog(wanted_level())):
        assert not log.isEnabledFor(logging.INFO)
        with handler.collecting(TaskLog(logging.DEBUG)):
            assert log.isEnabledFor(logging.DEBUG)
        assert not log.isEnabledFor(logging.INFO)


def test_a_long_log_keeps_its_start_and_end_and_says_what_is_missing(handler, monkeypatch):
    monkeypatch.setattr("lifecycle.workers.task_log.MAX_CHARACTERS", 440)
    with handler.collecting(task_log := TaskLog(logging.INFO)):
        for number in range(100):
            log.info("%d", number)
    assert messages(task_log) == ["0", "1", "the log of this task is too long; entries left out here: 96", "98", "99"]


def test_secrets_are_masked_in_tracebacks_and_before_a_message_is_cut(handler, monkeypatch):
    def redact(text):
        return text.replace("hunter2-password", "(secret)")

    with handler.collecting(task_log := TaskLog(logging.INFO)):
        log.info("failed", exc_info=ValueError("hunter2-password"))
    assert messages(task_log, redact) == ["failed\nValueError: (secret)"]
    monkeypatch.setattr("lifecycle.workers.task_log.MAX_CHARACTERS", 24)
    with handler.collecting(task_log := TaskLog(logging.INFO)):
        log.info("use hunter2-password now")
    assert messages(task_log, redact) == ["use (secret) [4 more characters]"]


def test_the_command_logs_a_workers_entries_with_their_zone_and_time(caplog):
    caplog.set_level(logging.INFO, "lifecycle")
    then = datetime(2026, 1, 1, 12, 0, 0, 250_000, UTC)
    replay("west", [LogEntry(then, level, log.name, "100%s done") for level in (logging.DEBUG, logging.INFO)])
    assert caplog.record_tuples == [(log.name, logging.INFO, "[zone west] 100%s done")]
    assert (caplog.records[0].created, caplog.records[0].msecs) == (then.timestamp(), 250)
