"""One leaf of EOS or NX-OS, behind the same few methods."""

import contextlib
import json
import re

import pytest

from tests.access.https import PASSWORD
from tests.stages.fabric.eos import cli as eos_cli
from tests.stages.fabric.eos import switches as eos
from tests.stages.fabric.eos.conftest import EosSite
from tests.stages.fabric.nxos import stand_in as nxos
from tests.stages.fabric.nxos.cli import UNPRINTED


class Leaf:
    def declare(self, *lines, **files):
        text = "\n".join(lines).format(e=self.port)
        fabric = {"manage": ["lines"], "lines": {"leaf": text}, "checks": {"window": "0.1s"}}
        return self.site.write(fabric=json.dumps(fabric), **files)

    def sent(self):
        """All that it has received, but for reads and the commands that the docs list for the timer and for saving."""
        return [each for each in self.switch.log if not re.fullmatch(self.framing, each)]

    def sent_in_the_timers_test(self):
        """All but reads, up to the checkpoint of the change itself."""
        log = [each.removeprefix("(no timer) ") for each in self.switch.log]
        starts = [index for index, each in enumerate(log) if each.startswith("checkpoint ")]
        return [each for each in log[: starts[-1] if starts else 0] if each != "(timer fired)"]

    def once(self, start, action):
        """Runs `action` just before the next command that starts so."""

        def hook(command):
            if command.startswith(start):
                setattr(self.switch, self.hook, lambda _: None)
                action()

        setattr(self.switch, self.hook, hook)

    def has(self, *line):
        return tuple(each.format(e=self.port) for each in line) in self.running()

    def under(self, header):
        return [line[1] for line in self.running() if line[0] == header.format(e=self.port) and line[1:]]


class EosLeaf(Leaf):
    port, hook = "Ethernet", "before"
    framing = r"enable|end|show .*|configure session lifecycle-.*|copy startup-config flash:rollback-0|write memory"

    def __init__(self, root, stack, config):
        self.switch = eos.Switch(
            "leaf1", eos.factory("leaf1", config.format(e=self.port).replace("  no shutdown\n", ""))
        )
        self.switch.fabric.connect(("leaf1", "Ethernet2"), ("gpu01", "rail0"))
        self.site = EosSite(root, stack).serve(self.switch)

    def type(self, *commands):
        """Into the running config, and into an open session, which would otherwise overwrite it."""
        for config in (self.switch.running, *self.switch.sessions.values()):
            terminal = eos_cli.Terminal(config, "tx-queue")
            for command in commands:
                terminal.type(command.format(e=self.port))

    def along_with(self, start, *commands):
        def type_into_the_session():
            terminal = eos_cli.Terminal(*self.switch.sessions.values(), "tx-queue")
            for command in commands:
                terminal.type(command.format(e=self.port))

        self.once(start, type_into_the_session)

    def running(self):
        return self.switch.lines

    def saved(self):
        return eos_cli.settings(self.switch.startup)


class NxosLeaf(Leaf):
    port, hook = "Ethernet1/", "before_command"
    framing = (
        r"(\(no timer\) )?(no )?ip prefix-list LIFECYCLE-.*|.* bootflash:lifecycle-.*|\(timer fired\)"
        r"|configure replace commit|copy run startup-config"
    )

    def __init__(self, root, stack, config):
        self.switch = nxos.Switch("leaf1", nxos.FACTORY + config.format(e=self.port))
        self.switch.cables["Ethernet1/2"] = ("gpu1", "rail0")
        self.site = stack.enter_context(nxos.serving(root, [self.switch]))

    def type(self, *commands):
        mode = ()
        for command in commands:
            mode = self.switch.running.type(mode, command.format(e=self.port))

    def along_with(self, start, *commands):
        self.once(start, lambda: self.type(*commands))

    def running(self):
        return set(paths(self.switch.running.top))

    def saved(self):
        return set(paths(self.switch.startup.top))


def paths(section, above=()):
    for line, under in section.items():
        if line not in UNPRINTED:
            yield (*above, line)
        yield from paths(under, (*above, line))


@pytest.fixture(params=[EosLeaf, NxosLeaf], ids=["eos", "nxos"])
def leaf_with(request, tmp_path, monkeypatch):
    """Gives a function from config lines to the leaf. In all lines, `{e}` is what comes before a port's number."""
    monkeypatch.setenv("SWITCH_PASSWORD", PASSWORD)
    with contextlib.ExitStack() as stack:
        yield lambda config="": request.param(tmp_path, stack, config)
