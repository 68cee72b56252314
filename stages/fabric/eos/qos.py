"""RoCE on EOS: one qos profile, the maps that lead traffic into its queues, and the PFC watchdog."""

from collections.abc import Iterator
from functools import lru_cache

from lifecycle.sdk.document import Address
from lifecycle.stages.fabric.eos.dialect import EOS, PFC, WATCHDOG
from lifecycle.stages.fabric.intent import Lossless
from lifecycle.stages.fabric.vendor_config.parts import Line, Lines, Section, line_of
from lifecycle.stages.fabric.vendor_config.resources import Owned
from lifecycle.stages.fabric.vendor_config.tree import Tree
from lifecycle.units import KIB

POLICY_NAMES = {"profile": "roce"}
_KIND = "qos"
_UNMARKED_QUEUE, _CNP_QUEUE, _CONTROL_QUEUE = 1, 6, 7
_PIECES = ("ecn", "bandwidth", "priority", "cnp queue")
"""The pieces of a profile that a site can manage one by one."""


def qos_refusals(roce: Lossless) -> Iterator[str]:
    """Yields a reason for each RoCE setting that EOS cannot apply."""
    if roce.priority == _UNMARKED_QUEUE:
        yield "EOS puts all unmarked traffic in class 1, which PFC would then pause; choose a priority from 2 to 6"
    elif roce.priority == _CONTROL_QUEUE:
        yield "EOS keeps class 7 for its control traffic; choose a priority from 2 to 6"
    elif _cnp_queue(roce) <= roce.priority and _is_ours(roce, "cnp_queue", "cnp_dscp"):
        yield (
            f"on EOS no queue below a weighted one is strict, so the CNP queue ({_cnp_queue(roce)}) "
            f"has to be above the data's ({roce.priority})"
        )
    for dscp, queue in (("dscp", "priority"), ("cnp_dscp", "cnp_queue")):
        if _is_ours(roce, dscp) and not _is_ours(roce, queue):
            yield f"EOS maps a DSCP value straight to a class, so `{dscp}` needs `{queue}` stated too"
    if roce.watchdog_ms and (roce.watchdog_ms % 10 or roce.watchdog_ms > 60_000):
        yield f"EOS's watchdog takes 10ms to 60s in steps of 10ms, and not {roce.watchdog_ms}ms"
    if roce.buffers:
        yield (
            "EOS pauses at a share of the chip's free buffer and not at a size, so it takes no `buffers`; "
            "put the chip's own `platform` commands under `lines`"
        )


def qos_parts(roce: Lossless) -> dict[Address, Owned]:
    """Returns the parts of the config for RoCE. Changing them takes no link down."""
    owned: dict[Address, Owned] = {}

    def own(key: str, *lines: Line) -> None:
        owned[_KIND, key] = Owned(Lines(lines))

    for dscp, queue, keys in (
        (roce.dscp, roce.priority, ("dscp", "priority")),
        (roce.cnp_dscp, _cnp_queue(roce), ("cnp_dscp", "cnp_queue")),
    ):
        if all(_is_ours(roce, key) for key in keys):
            own(f"dscp {dscp}", line_of(EOS, (), f"qos map dscp {dscp} to traffic-class {queue}"))
    if _is_ours(roce, "watchdog"):
        timeout = f"{WATCHDOG} default timeout {roce.watchdog_ms / 1000:g}" if roce.watchdog_ms else None
        own("watchdog", Line((), "watchdog", timeout))
    if roce.stated is not None:
        return owned | _stated_pieces(roce)

    if roce.watchdog_ms:
        # Its default is to disable the whole port.
        own("watchdog action", line_of(EOS, (), f"{WATCHDOG} action drop"))
    own("pfc", Line((), f"{PFC} all off", None))
    for queue in sorted({_UNMARKED_QUEUE, roce.priority, _cnp_queue(roce)} - {_CONTROL_QUEUE}):
        own(f"class {queue}", line_of(EOS, (), f"qos map traffic-class {queue} to tx-queue {queue}"))
    name = _profile_name(roce)
    claims = tuple(_claim(name, piece) for piece in _PIECES)
    owned[_KIND, f"profile {name}"] = Owned(Section(f"qos profile {name}", _profile(roce)), claims=claims)
    return owned | {(_KIND, port): _attachment(port, name) for port in roce.ports}


def _profile(roce: Lossless) -> Tree:
    """Returns the profile's lines. They leave out the CNP queue, because a queue is strict by default."""
    data = ["no priority", f"bandwidth percent {roce.bandwidth}", _ecn(roce)]
    if roce.watchdog_ms:
        # The watchdog watches only a queue that cannot be starved.
        data.insert(2, "bandwidth guaranteed percent 1")
    return {
        "qos trust dscp": {},
        f"{PFC} on": {},
        f"{PFC} priority {roce.priority} no-drop": {},
        f"tx-queue {_UNMARKED_QUEUE}": {"no priority": {}, f"bandwidth percent {100 - roce.bandwidth}": {}},
        f"tx-queue {roce.priority}": {line: {} for line in data},
    }


def _stated_pieces(roce: Lossless) -> dict[Address, Owned]:
    """Returns a part for each value that the site sets in an existing profile."""
    name = _profile_name(roce)
    profile = (f"qos profile {name}",)
    data = (*profile, f"tx-queue {roce.priority}")
    pieces = {}
    if values := tuple(value for value in ("min", "max", "probability") if _is_ours(roce, f"ecn.{value}")):
        pieces["ecn"] = [line_of(EOS, data, _ecn(roce), values)]
    if _is_ours(roce, "bandwidth"):
        pieces["bandwidth"] = [line_of(EOS, data, f"bandwidth percent {roce.bandwidth}", ("value",))]
    if _is_ours(roce, "priority"):
        pieces["priority"] = [line_of(EOS, profile, f"{PFC} priority {roce.priority} no-drop")]
    if _is_ours(roce, "cnp_queue"):
        pieces["cnp queue"] = [Line((*profile, f"tx-queue {_cnp_queue(roce)}"), "priority", None)]
    return {
        (_KIND, f"profile {name} {piece}"): Owned(Lines(lines, existing=True), claims=(_claim(name, piece),))
        for piece, lines in pieces.items()
    }


def _ecn(roce: Lossless) -> str:
    """Returns the ECN line. Both thresholds must be in the same unit."""
    low, high = roce.ecn.min_bytes, roce.ecn.max_bytes
    unit, size = ("bytes", 1) if low % KIB or high % KIB else ("kbytes", KIB)
    return (
        f"random-detect ecn minimum-threshold {low // size} {unit} maximum-threshold {high // size} {unit}"
        f" max-mark-probability {roce.ecn.probability}"
    )


@lru_cache(maxsize=4096)
def _attachment(port: str, profile: str) -> Owned:
    return Owned(Lines((line_of(EOS, (f"interface {port}",), f"service-profile {profile}"),)))


def _claim(profile: str, piece: str) -> str:
    """Returns the claim on a piece of a profile.

    With it, a site can switch between single values and the whole profile without a restore in between.
    """
    return f"qos:{profile} {piece}"


def _is_ours(roce: Lossless, *keys: str) -> bool:
    """Returns whether the site manages any of these keys."""
    return roce.stated is None or not roce.stated.isdisjoint(keys)


def _cnp_queue(roce: Lossless) -> int:
    return roce.cnp_queue or _CNP_QUEUE


def _profile_name(roce: Lossless) -> str:
    return roce.names.get("profile", POLICY_NAMES["profile"])
