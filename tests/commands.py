"""Running the real command against a site folder."""

import contextlib
import itertools
import json
import os
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.fork_server import COMMAND, PLUGIN_FOLDER, ForkServer

# Two in turn, so that one command and the next hash strings differently, as two fresh processes do.
_SERVERS = itertools.cycle([ForkServer(), ForkServer()])
_SERVER_FOR_PLUGINS = ForkServer(for_plugins=True)


def _run(argv, environment, timeout, fresh):
    server = _SERVER_FOR_PLUGINS if PLUGIN_FOLDER in environment else next(_SERVERS)
    match argv:
        case ["nsenter", "-t", network_of, "-n", *command]:
            pass
        case command:
            network_of = "thread-self"
    is_plain = command[: len(COMMAND)] == COMMAND and server.can_run(environment)
    if is_plain and not fresh and not os.environ.get("LIFECYCLE_SOAK"):
        return server.run(list(map(os.fspath, command[len(COMMAND) :])), environment, network_of, timeout)
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, timeout=timeout
    )


@dataclass(frozen=True)
class Ran:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    def statuses(self, stage=None):
        return {each["target"]: each["status"] for each in self.json["results"] if stage in (None, each["stage"])}

    def differences(self):
        """(stage, target, path, cause) for every difference."""
        return sorted(
            (result["stage"], result["target"], tuple(each["path"]), each["cause"])
            for result in self.json["results"]
            for each in result["differences"]
        )


class SiteFolder:
    def __init__(self, root: Path, **environment):
        self.root = root
        self.environment = environment
        (root / "inventory").mkdir(parents=True, exist_ok=True)

    def write(self, **files):
        """Each keyword is a file in inventory/, without its .yaml."""
        for name, text in files.items():
            (self.root / "inventory" / f"{name}.yaml").write_text(textwrap.dedent(text).lstrip("\n"))
        return self

    def argv(self, *arguments):
        return [*COMMAND, *arguments, "--site", str(self.root)]

    @contextlib.contextmanager
    def started(self, *arguments):
        """The command, running in a process group of its own, as it would under a shell."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(
            self.argv(*arguments), env=os.environ | self.environment, process_group=0, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, code=None, within=900, fresh=False):
        """With `code`, fails the test unless the command exits with it.

        It is forked from a server, unless it is to be `fresh` or needs a start that only a new Python can give it.
        """
        done = _run(self.argv(*arguments), os.environ | self.environment, within, fresh)
        ran = Ran(done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in ran.text, ran.text
        assert "internal error" not in ran.text, ran.text
        assert code in (None, ran.code), f"exit code {ran.code}, not {code}:\n{ran.text}"
        return ran
