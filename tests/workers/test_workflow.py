"""What the task queue relies on DBOS for, with real DBOS processes and a handler that the test controls."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from lifecycle.state.postgres import Postgres
from lifecycle.state.server import Server
from lifecycle.state.store import Store
from lifecycle.state.task_queue import Progress, TaskQueue, TaskResult
from lifecycle.workers import workflow

pytestmark = pytest.mark.postgres


@contextlib.contextmanager
def open_queue(url, folder):
    database = Postgres(Server(url, "pod1", 60))
    with contextlib.closing(Store(Path(folder), b"passphrase", database)) as store:
        yield TaskQueue(database, store.vault.cipher)


def say(text):
    os.write(1, f"{text}\n".encode())


class ControlledHandler:
    """Prints what happens to a task, and replies with the next line of its input."""

    def __init__(self, queue):
        self._queue = queue

    @contextlib.contextmanager
    def accepting(self):
        try:
            yield
        finally:
            say("ended")

    def handle(self, task_id, *, is_repeat):
        say(f"repeating {task_id}" if is_repeat else f"running {task_id}")
        return self._queue.seal_result(task_id, TaskResult(input().encode()))


def serve(url, folder):
    with open_queue(url, folder) as queue:
        workflow.launch(Server(url, "pod1", 60), "north", ControlledHandler(queue))
        say("ready")
        threading.Event().wait()


@pytest.fixture
def start_worker(database, tmp_path):
    program = "import sys; from tests.workers.test_workflow import serve; serve(*sys.argv[1:])"
    argv = ["setpriv", "--pdeathsig=KILL", sys.executable, "-c", program, database, tmp_path]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[2]}
    with contextlib.ExitStack() as cleanup:

        def start():
            process = cleanup.enter_context(subprocess.Popen(argv, **options))
            cleanup.callback(process.kill)
            return process

        yield start


def reply(worker, text):
    print(text, file=worker.stdin, flush=True)
    assert worker.stdout.readline() == "ended\n"


def test_a_successor_repeats_a_task_and_the_worker_that_it_replaced_cannot_answer(database, tmp_path, start_worker):
    with open_queue(database, tmp_path) as queue:
        first = start_worker()
        assert first.stdout.readline() == "ready\n"
        queue.send("unserved", "south", None, "1.0", b"request")
        assert queue.progress(["unserved"]) == {"unserved": Progress("ENQUEUED", False, None)}
        assert (queue.withdraw(["unserved"]), queue.get("unserved")) == (False, None)

        queue.send("forwarded", "north", "east", "1.0", b"request")
        assert first.stdout.readline() == "running forwarded\n"
        assert (queue.withdraw(sent_by=["east"]), queue.progress(["forwarded"])) == (True, {})
        reply(first, "too late")

        queue.send("one", "north", None, "1.0", b"request")
        assert first.stdout.readline() == "running one\n"
        # Frozen, it cannot take the task back when its successor queues that again.
        first.send_signal(signal.SIGSTOP)
        second = start_worker()
        assert {second.stdout.readline(), second.stdout.readline()} == {"ready\n", "repeating one\n"}
        first.send_signal(signal.SIGCONT)
        reply(first, "it has lost its connection")
        assert queue.progress(["one"]) == {"one": Progress("PENDING", True, None)}
        reply(second, "done")
        assert queue.progress(["one"])["one"].result == TaskResult(b"done")
        assert (queue.withdraw(["one"]), queue.get("one")) == (False, None)
