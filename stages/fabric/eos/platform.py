"""The platform for EOS: checks a switch's intent, and turns it into config."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lifecycle.sdk.document import Document
from lifecycle.stages.fabric.driver import Driver, Platform
from lifecycle.stages.fabric.eos.dialect import EOS, MOST_PATHS, full_port_name
from lifecycle.stages.fabric.eos.document import document_from
from lifecycle.stages.fabric.eos.owned import owned_parts, rule_count
from lifecycle.stages.fabric.eos.qos import POLICY_NAMES, qos_refusals
from lifecycle.stages.fabric.intent import SwitchIntent
from lifecycle.stages.fabric.vendor_config.render import rendered

if TYPE_CHECKING:
    from nornir.core.task import Task

_LARGEST_MTU = 9214
_MOST_RULES = 10_000
_FRONT_PORT = re.compile(r"Ethernet\d+(/\d+){0,2}", re.ASCII)
_DESCRIPTION = re.compile(r"[\w ./:@+()-]{1,250}", re.ASCII)
_ACL_NAME = re.compile(r"\w[\w.:-]{0,99}", re.ASCII)


class EosPlatform(Platform):
    policy_names = POLICY_NAMES

    def port_name(self, number: int) -> str:
        return f"Ethernet{number}"

    def canonical_port(self, name: str) -> str:
        return full_port_name(name)

    def refusals(self, intent: SwitchIntent) -> list[str]:
        found = [*_link_refusals(intent), *_acl_refusals(intent)]
        if intent.lossless:
            found += qos_refusals(intent.lossless)
        if intent.lines and not found:
            found += owned_parts(intent)[1]
        return found

    def document(self, intent: SwitchIntent) -> Document:
        return document_from(owned_parts(intent)[0])

    def render(self, intent: SwitchIntent) -> str:
        return rendered(EOS, owned_parts(intent)[0])

    def connect(self, task: "Task") -> Driver:
        from lifecycle.stages.fabric.eos.driver import EosDriver

        return EosDriver(task)


PLATFORM = EosPlatform()


def _link_refusals(intent: SwitchIntent) -> Iterator[str]:
    if intent.mtu and intent.mtu > _LARGEST_MTU:
        yield f"a routed port takes an MTU of {_LARGEST_MTU} at most, and not {intent.mtu}"
    uplinks = sum(link.rail is None for link in intent.links)
    if intent.routing and intent.role == "leaf" and uplinks > MOST_PATHS:
        yield f"ECMP is set up for {MOST_PATHS} uplinks at most, and not {uplinks}"
    for near, far, _ in intent.links:
        if not _FRONT_PORT.fullmatch(near.port):
            yield f"{near.port!r} is not a front port; those are named like Ethernet5 or Ethernet5/1"
        if intent.mtu and not _DESCRIPTION.fullmatch(f"{far.device} {far.port}"):
            yield f"{far.port!r} of {far.device} cannot be part of a port's description"
        if (intent.mtu or intent.routing) and not (near.ip and far.ip):
            yield f"the link on {near.port} has no addresses"


def _acl_refusals(intent: SwitchIntent) -> Iterator[str]:
    for acl in intent.acls:
        if not _ACL_NAME.fullmatch(acl.name) or acl.name == "standard":
            yield f"{acl.name!r} cannot be the name of an ACL"
        if rule_count(acl) > _MOST_RULES:
            yield f"the ACL {acl.name} would need over {_MOST_RULES:,} rules; give tenants neighbouring nodes"
