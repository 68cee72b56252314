"""Runs the command in a process that is forked from a Python which has already imported the product.

Imports are most of what a short command costs. The server ends with its caller.
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import os
import pkgutil
import re
import runpy
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

COMMAND = [sys.executable, "-m", "lifecycle"]
PLUGIN_FOLDER = "LIFECYCLE_TEST_PLUGIN_FOLDER"
"""A variable which says that this folder, first in PYTHONPATH, has plug-ins and nothing that acts at Python's start."""
_READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_", "TZ", "OPENSSL")
# Programs of their own, which no command imports.
_NOT_IMPORTED = re.compile(r"(_child|\.(__main__|inside|migrations))$")
# Libraries that the product imports inside functions.
_IMPORTED_LATE = (
    "alembic.command",
    "alembic.config",
    "ansible_runner",
    "deepdiff",
    "jinja2",
    "sqlalchemy.dialects.sqlite",
    "tenacity",
)
_CLONE_NEWNET = 0x40000000


def _start_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


def plugin_environment(folder, environment=os.environ):
    path = os.pathsep.join(filter(None, (str(folder), environment.get("PYTHONPATH"))))
    return {"PYTHONPATH": path, PLUGIN_FOLDER: str(folder)}


class ForkServer:
    processor_seconds = 0.0
    """Of all commands so far, which `os.times` leaves out because they are not children of this process."""

    def __init__(self, for_plugins=False):
        """A server `for_plugins` leaves to each command the imports that depend on what is installed."""
        self._for_plugins = for_plugins
        self._environment, self._starting, self._process = dict(os.environ), threading.Lock(), None

    def can_run(self, environment):
        expected = _start_variables(self._environment)
        if self._for_plugins:
            expected |= plugin_environment(environment[PLUGIN_FOLDER], self._environment)
        return _start_variables(environment) == _start_variables(expected)

    def run(self, arguments, environment, network_of, timeout):
        """Like `subprocess.run` with captured text and no input. `network_of` is a folder in /proc."""
        self._start()
        ours, theirs = socket.socketpair()
        (out, their_out), (err, their_err) = os.pipe(), os.pipe()
        passed = [theirs.detach(), their_out, their_err, os.open(f"/proc/{network_of}/ns/net", os.O_RDONLY)]
        with Connection(ours.detach()) as channel, open(out, "rb", 0) as stdout, open(err, "rb", 0) as stderr:
            socket.send_fds(self._requests, [b"."], passed)
            for each in passed:
                os.close(each)
            channel.send((arguments, environment, os.getcwd(), os.getpriority(os.PRIO_PROCESS, 0)))
            pid = channel.recv()
            try:
                texts = _read_all([stdout, stderr], [*COMMAND, *arguments], timeout)
                code, seconds = channel.recv()
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                raise
        ForkServer.processor_seconds += seconds
        return subprocess.CompletedProcess([*COMMAND, *arguments], code, *texts)

    def _start(self):
        with self._starting:
            if self._process:
                return
            self._requests, theirs = socket.socketpair()
            with theirs:
                # Python fits its streams to what they are at its start, so the server's are pipes, as a command's are.
                self._process = subprocess.Popen(
                    [sys.executable, "-m", __name__, str(theirs.fileno()), *["--for-plugins"] * self._for_plugins],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=self._environment,
                    cwd=Path(__file__).parents[1],
                    pass_fds=[theirs.fileno()],
                )
            atexit.register(self._stop)
            assert self._requests.recv(1), self._process.stderr.read().decode()

    def _stop(self):
        self._requests.close()
        self._process.communicate()


def _read_all(streams, argv, timeout):
    chunks, deadline = {stream: [] for stream in streams}, time.monotonic() + (timeout or 86400)
    with selectors.DefaultSelector() as selector:
        for stream in streams:
            selector.register(stream, selectors.EVENT_READ)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(argv, timeout, *(b"".join(each) for each in chunks.values()))
            for key, _ in selector.select(deadline - time.monotonic()):
                chunks[key.fileobj].append(chunk := key.fileobj.read(65536))
                if not chunk:
                    selector.unregister(key.fileobj)
    return [re.sub(r"\r\n?", "\n", b"".join(each).decode()) for each in chunks.values()]


def _import_all(name):
    if _NOT_IMPORTED.search(name):
        return
    # A command that needs a broken module imports it again, and shows the error.
    with contextlib.suppress(Exception):
        for module in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
            _import_all(f"{name}.{module.name}")


def _build_all(model):
    for each in model.__subclasses__():
        if each.__module__.startswith("lifecycle."):
            with contextlib.suppress(Exception):
                each.model_rebuild()
        _build_all(each)


def _preload():
    sys.modules["ansible"] = None  # It reads its settings when it is imported, so each command does that itself.
    _import_all("lifecycle")
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    del sys.modules["ansible"]
    _build_all(importlib.import_module("pydantic").BaseModel)


def _preload_without_plugins():
    # An import that asks for the entry points fails, and so is not kept.
    with mock.patch("lifecycle.sdk.plugins.entry_points", side_effect=LookupError):
        _preload()


def _serve(requests, preload):
    before = dict(os.environ)
    gc.disable()
    preload()
    set_by_imports = dict(os.environ.items() - before.items())
    gc.freeze()
    gc.enable()
    assert len(os.listdir("/proc/self/task")) == 1, "an import has started a thread, which a fork would lose"
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests.send(b".")
    while passed := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _supervise(Connection(passed[0]), passed[1:], set_by_imports)
        for each in passed:
            os.close(each)
    os._exit(0)


def _supervise(channel, passed, set_by_imports):
    try:
        arguments, environment, folder, niceness = channel.recv()
        if (pid := os.fork()) == 0:
            channel.close()
            _become_the_command(passed, arguments, environment | set_by_imports, folder, niceness)
        for each in passed:
            os.close(each)
        channel.send(pid)
        _, status, usage = os.wait4(pid, 0)
        channel.send((os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime))
    finally:
        os._exit(1)


def _become_the_command(passed, arguments, environment, folder, niceness):
    code = 1
    try:
        out, err, network = passed
        os.dup2(out, 1)
        os.dup2(err, 2)
        if not os.path.samestat(os.fstat(network), os.stat("/proc/self/ns/net")):
            assert ctypes.CDLL(None).setns(network, _CLONE_NEWNET) == 0
        for each in passed:
            os.close(each)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        os.setpriority(os.PRIO_PROCESS, 0, niceness)
        sys.path[0], sys.argv = folder, ["lifecycle", *arguments]
        if PLUGIN_FOLDER in environment:
            sys.path.insert(1, environment[PLUGIN_FOLDER])
        tempfile.tempdir = None
        runpy.run_module("lifecycle", run_name="__main__")
        code = 0
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            code = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        # Python's own exit, but for freeing every module, which would copy all of the server's memory.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), _preload_without_plugins if sys.argv[2:] else _preload)
