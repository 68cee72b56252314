"""Checks the site's own config lines, and spells them as FRR prints them back."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network

from lifecycle.node.frr.config import BGP, PRINTED_ONLY_IF_FILLED, Line, masked, nested, section_key

_UNICAST = "address-family ipv4 unicast"
# FRR takes these directly under `router bgp`, and prints them under the address family.
_OF_THE_FAMILY = re.compile(
    r"(network|redistribute|aggregate-address|maximum-paths|table-map|distance) |neighbor \S+ (route-map|prefix-list|"
    r"filter-list|maximum-prefix|allowas-in|default-originate|next-hop-self|soft-reconfiguration|weight)\b"
)
_WITH_NETMASK = re.compile(r"^(ip route|network|aggregate-address) ([\d.]+) (?:mask )?((?:255|0)\.[\d.]+)(?= |$)")
_REFUSED = {
    r"(do|write|copy|quit|end)\b": "is a command, not configuration",
    r"frr (defaults|version)\b": "is read only when FRR starts",
    r"(no )?bgp graceful-shutdown$": "is what moves traffic off a spine, and is never saved",
    r"(ipv6 )?access-list \S+ (permit|deny) |(ip|ipv6) prefix-list \S+ (permit|deny) ": (
        "needs its `seq`, or FRR prints it back with one of its own choosing"
    ),
}


def own_lines(written: Sequence[str]) -> list[Line]:
    """Returns the lines as FRR prints them, without the headers that it prints only when they have content."""
    lines = nested(line for line in written if line.strip()[:1] not in ("", "!", "#"))
    printed = dict.fromkeys(map(_as_printed, lines))
    return [line for line in printed if line != (BGP,) and not line[-1].startswith(PRINTED_ONLY_IF_FILLED)]


def refused_lines(written: Sequence[str], asn: int | None) -> Iterator[str]:
    """Yields a reason for each line that cannot be managed."""
    for text in (" ".join(line.split()) for line in written):
        for pattern, why in _REFUSED.items():
            if re.match(pattern, text):
                yield f"the line `{masked(text)}` {why}"
        if asn and section_key(text) == BGP and text not in (BGP, f"{BGP} {asn}"):
            yield f"the line `{text}` names another AS than the switch's, {asn}; write `{BGP}` alone"


def _as_printed(line: Line) -> Line:
    header, *rest = map(_spelt, line)
    header = section_key(header)
    if header == BGP and rest and _OF_THE_FAMILY.match(rest[0]):
        rest.insert(0, _UNICAST)
    return (header, *rest)


def _spelt(text: str) -> str:
    text = " ".join(text.split())
    if match := _WITH_NETMASK.match(text):
        with contextlib.suppress(ValueError):
            return f"{match[1]} {IPv4Network((match[2], match[3]), strict=False)}{text[match.end() :]}"
    return f"{text} unicast" if text in ("address-family ipv4", "address-family ipv6") else text
