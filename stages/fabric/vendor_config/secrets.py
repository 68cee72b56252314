"""Keeps passwords and keys out of fields and messages."""

import hashlib
import re
from collections.abc import Callable, Iterable

from lifecycle.sdk.diff import HIDDEN

# A key's number, and the name of a key chain, are no secret and tell one line from another.
_SECRET = re.compile(
    r"(?<![\w-])(?:(?:[a-z]+-)?(?:password|passwd|passphrase|secret|md5|sha-?\d*)|key-string|key-octet-string"
    r"|snmp-server (?:community|host|user)|authentication (?:text|string)|token|cak"
    r"|(?:(?:[\w-]+-)?key)(?! chain | \d+$| \d+ (?:md5|sha|hmac))) (?P<rest>\S.*)"
    r"|(?<![\w-])authentication (?P<word>\S+)$"
    r"|://[^/\s:]+:(?P<login>\S+)@",
    re.IGNORECASE,
)


def secret_in(line: str) -> str | None:
    found = None if line.startswith(("description ", "remark ")) else _SECRET.search(line)
    return found[found.lastgroup] if found and found.lastgroup else None


def masked(line: str) -> str:
    secret = secret_in(line)
    return line if secret is None else HIDDEN.join(line.rsplit(secret, 1))


def masked_commands(commands: Iterable[str], mask: Callable[[str], str] = masked) -> list[str]:
    """Returns indented commands without their secrets."""
    return [line.removesuffix(line.lstrip()) + mask(line.lstrip()) for line in commands]


def digest(line: str) -> str:
    """Stands for a line with a secret, in a field that is hidden as well."""
    return "sha256:" + hashlib.sha256(line.encode()).hexdigest()


def scrubbed(message: str, sent: Iterable[str] = ()) -> str:
    """A switch's answer on one line. It may quote any word of what was `sent`, or a line of its config."""
    words = {word for line in sent for word in (secret_in(line.strip()) or "").split() if len(word) > 2}
    message = " ".join(masked(" ".join(line.split())) for line in message.splitlines() if line.strip(" ^"))
    for word in sorted(words, key=len, reverse=True):
        message = message.replace(word, HIDDEN)
    return message
