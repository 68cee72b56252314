"""Parses a whole EOS config, and works out the commands that change it."""

import re

from lifecycle.sdk.document import Document
from lifecycle.stages.fabric.eos.dialect import EOS, one_value_each
from lifecycle.stages.fabric.vendor_config.commands import applied, commands, without_addresses
from lifecycle.stages.fabric.vendor_config.parse import once_for_each_text, parse
from lifecycle.stages.fabric.vendor_config.tree import Tree

# By blocks of eight DSCP values. Unmarked traffic is in class 1, above the scavenger class.
_DEFAULT_CLASSES = (1, 0, 2, 3, 4, 5, 6, 7)


@once_for_each_text
def read_config(text: str, *, inherited_mtu: bool = True) -> Tree:
    """Returns the config, with one line for each value of a QoS map, and with the defaults that EOS does not print."""
    config = {
        single: under for line, under in parse(EOS, text, filled=False).items() for single in one_value_each(line)
    }
    classes = (f"qos map dscp {dscp} to traffic-class {_DEFAULT_CLASSES[dscp // 8]}" for dscp in range(64))
    queues = (f"qos map traffic-class {queue} to tx-queue {queue}" for queue in range(8))
    EOS.set_default((), config, "no ip routing", *classes, *queues)
    if inherited_mtu and (mtu := EOS.find(("interface defaults",), config.get("interface defaults", {}), "mtu")):
        for header in filter(re.compile(EOS.fixed).match, config):
            EOS.set_default((header,), config[header], mtu)
    EOS.fill(config)
    return config


def spellings_of_change(running_text: str, running: Tree, document: Document) -> list[list[str]]:
    """Returns the commands that apply a document, as a list of alternatives.

    Chips have two keywords for a queue, so commands that name one come in both spellings, the likelier first.
    """
    target = applied(EOS, running, document)
    freeing, freed = _freeing_addresses(running, target)
    lines = freeing + commands(EOS, freed, target)
    unicast, profile, is_unicast = [], "", False
    for line in lines:
        if not line.startswith(" "):
            profile = line if line.startswith("qos profile ") else ""
            section = profile and re.search(rf"^{re.escape(profile)}\s*\n((?: .*\n)*)", running_text, re.MULTILINE)
            is_unicast |= bool(section and " uc-tx-queue " in section[1])
        unicast.append(re.sub(r"^( +(?:no )?)(?=tx-queue )", r"\1uc-", line) if profile else line)
    if unicast == lines:
        return [lines]
    return [unicast, lines] if is_unicast else [lines, unicast]


def _freeing_addresses(running: Tree, target: Tree) -> tuple[list[str], Tree]:
    """Returns the commands that remove the addresses that go, and the config after them.

    Outside a session, EOS refuses a network that another port still has. A port's secondary addresses go with it.
    """
    changing = [
        header
        for header, section in running.items()
        if header.startswith("interface ")
        and (address := EOS.find((header,), section, "ip address"))
        and address not in target.get(header, {})
    ]
    lines = [line for header in changing for line in (header, "   no ip address", "   exit")]
    return lines, without_addresses(running, changing)
