"""One Ansible that runs all of a command's playbooks, under ansible-runner."""

import contextlib
import json
import os
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lifecycle.access.relay import listening, serving
from lifecycle.kinds.registry import KINDS, ansible_folders_of
from lifecycle.owners import ansible
from lifecycle.owners.ansible_log import AnsibleEvent
from lifecycle.paths import COLLECTIONS
from lifecycle.sdk.environment import Environment

_LAUNCHER = Path(__file__).with_name("ansible_resident.py")
_SECONDS_TO_END = 10


@dataclass(frozen=True)
class _Question:
    """What the launcher or one of our action plugins waits to be told."""

    asked: dict[str, Any]
    answer: Future[Any]


@dataclass(frozen=True)
class _End:
    """Ansible has ended."""

    status: int | None


class Session:
    """Starts Ansible. It runs one playbook at a time."""

    def __init__(self, env: Environment, check: bool) -> None:
        self.is_check = check
        self.status: int | None = None
        """Ansible's exit status, if it has ended by itself."""
        self._inbox: queue.SimpleQueue[AnsibleEvent | _Question | _End] = queue.SimpleQueue()
        self._hosts: set[str] = set()
        self._cleanup = contextlib.ExitStack()
        self._folder = self._cleanup.enter_context(ansible.private_folder(env))
        settings = ansible.environment(env, self._folder) | _isolation_settings(self._folder)
        self._is_idle = False
        self._cleanup.callback(self._await_end)
        self._listener, to_relay = self._cleanup.enter_context(listening(self._folder))
        self._connections, self._is_serving = env.connections, False
        self._playbook = self._folder / "converge.json"
        self._playbook.touch()
        self._thread = threading.Thread(
            target=self._run_ansible, args=(settings | to_relay,), name="ansible", daemon=True
        )
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Ends the relay, and with that Ansible."""
        self._cleanup.close()

    def run(
        self,
        plays: list[dict[str, Any]],
        hosts: Mapping[str, Mapping[str, Any]],
        follow: Callable[[AnsibleEvent], None],
        answer: Callable[[dict[str, Any]], Any],
    ) -> bool:
        """Runs a playbook on hosts with these variables. Returns whether Ansible got to its end, and is still there.

        `follow` gets each event, and `answer` each question of an action plugin. Both are called in this thread.
        """
        if not self._is_serving:
            self._cleanup.enter_context(serving(self._connections.ssh, self._listener, self._hosts, self._ask))
            self._connections.closing(self)
            self._is_serving = True
        self._playbook.write_text(json.dumps(plays))
        self._hosts.update(hosts)
        is_handed_over = self._is_idle = False
        asking_for_next: list[_Question] = []
        try:
            while not isinstance(message := self._inbox.get(), _End):
                if not isinstance(message, _Question):
                    follow(message)
                    if message["event"] == "playbook_on_stats":
                        self._is_idle = True
                        return True
                elif "next" not in message.asked:
                    _tell(message, answer(message.asked))
                elif is_handed_over:  # It has overtaken the last events, and is for the next playbook.
                    asking_for_next.append(message)
                else:
                    is_handed_over = True
                    _tell(message, {"playbook": str(self._playbook), "hosts": hosts})
            self.status = message.status
            return False
        finally:
            self._hosts.clear()
            for question in asking_for_next:
                self._inbox.put(question)

    def _await_end(self) -> None:
        """Waits for an Ansible that may still write to its folder. ansible-runner takes 0.1 s to notice any end."""
        if not self._is_idle:
            self._thread.join(_SECONDS_TO_END)

    def _ask(self, asked: dict[str, Any]) -> Future[Any]:
        self._inbox.put(question := _Question(asked, Future()))
        return question.answer

    def _run_ansible(self, settings: Mapping[str, str]) -> None:
        status = None
        try:
            arguments = ["--check"] if self.is_check else []
            status = ansible.run(_LAUNCHER, self._folder, self._playbook, settings, arguments, self._inbox.put)
        except OSError:
            if self._playbook.exists():  # Otherwise the session is closed, and ansible-runner misses its folder.
                raise
        finally:
            self._inbox.put(_End(status))


def _tell(question: _Question, answer: Any) -> None:
    if question.answer.set_running_or_notify_cancel():
        question.answer.set_result(answer)


class Sessions:
    """A command's sessions. There is more than one only while several threads run playbooks."""

    def __init__(self) -> None:
        self._idle: list[Session] = []
        self._lock = threading.Lock()

    @classmethod
    def of(cls, env: Environment) -> "Sessions":
        _ = env.connections.scratch  # It is made first, so that it is deleted after the sessions have ended.
        return env.connections.client("ansible", cls)

    @contextlib.contextmanager
    def borrowed(self, env: Environment, *, check: bool = False) -> Iterator[Session]:
        """Yields an idle session, or a new one. After an error in the block, its Ansible is ended."""
        with self._lock:
            session = next((idle for idle in self._idle if idle.is_check == check and idle.is_running), None)
            if session:
                self._idle.remove(session)
        session = session or Session(env, check)
        try:
            yield session
        except BaseException:
            session.close()
            raise
        with self._lock:
            self._idle.append(session)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _isolation_settings(folder: Path) -> dict[str, str]:
    """Returns the settings that keep the user's roles, collections and modules out of our own playbooks."""
    # An empty path would stand for `folder`, where ansible-runner leaves a file named like the module `command`.
    folders = {name: ansible_folders_of(KINDS.values(), name) for name in ("library", "module_utils")}
    settings = {name.upper(): os.pathsep.join(map(str, paths)) for name, paths in folders.items()}
    settings |= {"HOME": str(folder), "COLLECTIONS_PATH": str(COLLECTIONS), "COLLECTIONS_SCAN_SYS_PATH": "0"}
    # ansible-runner would leave out a result that is larger than 700 kB, and a batch's has one for each host.
    return ansible.variables(settings) | {"MAX_EVENT_RES": str(2**40)}
