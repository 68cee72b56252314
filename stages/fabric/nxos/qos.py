"""RoCE on a Nexus 9000 with eight queues: classification, queuing with ECN, and the queue that PFC pauses."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from lifecycle.sdk.document import Address, Disruption
from lifecycle.stages.fabric.intent import Lossless
from lifecycle.stages.fabric.nxos.dialect import NXOS, PFC, WATCHDOG, WATCHDOG_TIME
from lifecycle.stages.fabric.vendor_config.parts import Line, Lines, Section, line_of
from lifecycle.stages.fabric.vendor_config.resources import Owned
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree
from lifecycle.units import KIB

POLICY_NAMES = {
    "data_class": "LIFECYCLE-ROCE",
    "cnp_class": "LIFECYCLE-CNP",
    "classification": "LIFECYCLE-CLASSIFY",
    "queuing": "LIFECYCLE-QUEUING",
    "network_qos": "LIFECYCLE-NO-DROP",
    "buffers": "LIFECYCLE-BUFFERS",
}
_TOP_QUEUE = 7
_PRIORITY_LEVELS = 3


def refusals(lossless: Lossless) -> Iterator[str]:
    """Yields a reason for each RoCE setting that NX-OS cannot apply."""
    cnp = lossless.cnp_queue or _TOP_QUEUE
    if cnp <= max(lossless.priority, _TOP_QUEUE - _PRIORITY_LEVELS):
        yield (
            f"strict queues count down from 7 to 5 at most and must be above the data's, {lossless.priority}, "
            f"so queue {cnp} cannot be the one for CNPs"
        )
    if lossless.watchdog_ms and not 100 <= lossless.watchdog_ms <= 1000:
        yield f"the PFC watchdog takes 100ms to 1000ms, not {lossless.watchdog_ms}ms"
    if lossless.mtu < 1500:
        yield f"the lossless queue takes an MTU from 1500, not {lossless.mtu}"
    names = POLICY_NAMES | dict(lossless.names)
    for name in names.values():
        if not re.fullmatch(r"[\w-]{1,40}", name, re.ASCII):
            yield f"{name!r} cannot name a policy: use up to 40 letters, digits, hyphens and underscores"
        elif re.fullmatch(r"default-.*-policy|class-default|c-(in|out|8q|dflt)-.*", name):
            yield f"{name} is built in and cannot be changed"
    for one, other in (("data_class", "cnp_class"), ("queuing", "buffers")):
        if names[one] == names[other]:
            yield f"{one} and {other} cannot both be named {names[one]}"


def owned(lossless: Lossless) -> dict[Address, Owned]:
    """Returns the parts of the config for RoCE."""
    policies = _Policies(lossless)
    return policies.whole() if lossless.stated is None else policies.only(lossless.stated)


@lru_cache(maxsize=4096)
def _on_port(port: str, classification: str, *, has_watchdog: bool, has_buffers: bool) -> Owned:
    path = (f"interface {port}",)
    watchdog = Line(path, "watchdog", f"{WATCHDOG} on" if has_watchdog else None)
    classified = line_of(NXOS, path, f"service-policy type qos input {classification}")
    # A port's own policy would win over the system's.
    directions = ("output", "input") if has_buffers else ("output",)
    absent = (Line(path, f"queuing {direction} policy", None) for direction in directions)
    return Owned(Lines((line_of(NXOS, path, f"{PFC} mode on"), watchdog, classified, *absent)))


class _Policies:
    def __init__(self, lossless: Lossless) -> None:
        self._lossless = lossless
        self._names = names = POLICY_NAMES | dict(lossless.names)
        self._cnp_queue = lossless.cnp_queue or _TOP_QUEUE
        self._classification = f"policy-map type qos {names['classification']}"
        self._queuing = f"policy-map type queuing {names['queuing']}"
        self._network = f"policy-map type network-qos {names['network_qos']}"
        self._buffers = f"policy-map type queuing {names['buffers']}"

    def whole(self) -> dict[Address, Owned]:
        """Returns the policies as whole sections.

        They claim the single values too, so a site that managed only those before does not have them restored.
        """
        lossless, names, sections, claims = self._lossless, self._names, dict[str, Tree](), dict[str, list[str]]()
        for key, lines in self._lines_by_key().items():
            if key != "watchdog":
                claims.setdefault(lines[0].path[0], []).append(_claim(lines, key))
                for line in lines:
                    _put(sections, line.path, line.text)
        _put(sections, (self._classification, "class class-default"), "set qos-group 0")
        for queue in range(self._cnp_queue - 1, -1, -1):
            if queue != lossless.priority:
                share = 0 if queue else 100 - lossless.bandwidth
                _put(sections, (self._queuing, _queue(queue)), f"bandwidth remaining percent {share}")
        _put(sections, (self._network, "class type network-qos c-8q-nq-default"), f"mtu {lossless.mtu}")
        result = {
            ("qos", header): Owned(
                Section(header, body),
                # The switch reallocates its buffers when these change.
                Disruption.RESTART if header in (self._network, self._buffers) else Disruption.HARMLESS,
                updatable_in_place=("saved",),
                claims=tuple(claims.get(header, ())),
            )
            for header, body in sections.items()
        }
        attached = {"queuing output": "queuing", "network-qos": "network_qos"}
        for sort, key in (attached | ({"queuing input": "buffers"} if lossless.buffers else {})).items():
            line = line_of(NXOS, ("system qos",), f"service-policy type {sort} {names[key]}")
            result["qos", f"system {sort}"] = Owned(Lines([line]), Disruption.RESTART, ("saved",))
        result["qos", "watchdog"] = Owned(Lines(self._watchdog()))
        for port in lossless.ports:
            result["pfc", port] = _on_port(
                port,
                names["classification"],
                has_watchdog=bool(lossless.watchdog_ms),
                has_buffers=bool(lossless.buffers),
            )
        return result

    def only(self, stated: frozenset[str]) -> dict[Address, Owned]:
        """Returns one resource for each stated value, so that a value which the site drops is restored by itself."""
        return {
            ("qos", _key(lines, key)): Owned(Lines(lines, existing=True), claims=(_claim(lines, key),))
            for key, lines in self._lines_by_key().items()
            if key in stated
        }

    def _lines_by_key(self) -> Mapping[str, list[Line]]:
        """Returns the lines for each key of `Lossless.stated`.

        A line with `values` is changed where it exists, and never added.
        """
        lossless, names, priority = self._lossless, self._names, self._lossless.priority
        data_queue = (self._queuing, _queue(priority))
        no_drop = (self._network, f"class type network-qos c-8q-nq{priority}")
        unit, size = ("bytes", 1) if lossless.ecn.min_bytes % KIB or lossless.ecn.max_bytes % KIB else ("kbytes", KIB)
        ecn = (
            f"random-detect minimum-threshold {lossless.ecn.min_bytes // size} {unit} "
            f"maximum-threshold {lossless.ecn.max_bytes // size} {unit} "
            f"drop-probability {lossless.ecn.probability} weight 0 ecn"
        )

        def matching(key: str, dscp: int) -> list[Line]:
            return [line_of(NXOS, (f"class-map type qos match-any {names[key]}",), f"match dscp {dscp}", ("value",))]

        def grouping(key: str, queue: int) -> Line:
            return line_of(NXOS, (self._classification, f"class {names[key]}"), f"set qos-group {queue}")

        lines = {
            "dscp": matching("data_class", lossless.dscp),
            "cnp_dscp": matching("cnp_class", lossless.cnp_dscp),
            "priority": [grouping("data_class", priority), line_of(NXOS, no_drop, f"pause pfc-cos {priority}")],
            "cnp_queue": [grouping("cnp_class", self._cnp_queue), *self._strict_queues()],
            "bandwidth": [line_of(NXOS, data_queue, f"bandwidth remaining percent {lossless.bandwidth}")],
            **{f"ecn.{key}": [line_of(NXOS, data_queue, ecn, (key,))] for key in ("min", "max", "probability")},
            "mtu": [line_of(NXOS, no_drop, f"mtu {lossless.mtu}")],
            "watchdog": self._watchdog(),
        }
        if sizes := lossless.buffers:
            text = (
                f"pause buffer-size {sizes.size_bytes} pause-threshold {sizes.pause_bytes} "
                f"resume-threshold {sizes.resume_bytes}"
            )
            lines["buffers"] = [line_of(NXOS, (self._buffers, f"class type queuing c-in-q{priority}"), text)]
        return lines

    def _strict_queues(self) -> Iterator[Line]:
        for level, queue in enumerate(range(_TOP_QUEUE, self._cnp_queue - 1, -1), 1):
            path = (self._queuing, _queue(queue))
            yield line_of(NXOS, path, f"priority level {level}")
            yield from (Line(path, name, None) for name in ("bandwidth", "fixed bandwidth"))

    def _watchdog(self) -> list[Line]:
        if (time := self._lossless.watchdog_ms) is None:
            return [line_of(NXOS, (), f"{WATCHDOG} off")]
        return [line_of(NXOS, (), f"{WATCHDOG} on"), line_of(NXOS, (), f"{WATCHDOG_TIME} {time}")]


def _queue(number: int) -> str:
    return f"class type queuing c-out-8q-q{number or '-default'}"


def _key(lines: list[Line], key: str) -> str:
    return f"{lines[0].path[0].rpartition(' ')[2]} {key}" if lines[0].path else key


def _claim(lines: list[Line], key: str) -> str:
    return f"qos:{_key(lines, key)}"


def _put(tree: Tree, path: Path, line: str | None) -> None:
    for header in (*path, line) if line else ():
        tree = tree.setdefault(header, {})
