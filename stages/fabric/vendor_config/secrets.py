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
    """Returns the secret part of a config line, or None."""
    found = None if line.startswith(("description ", "remark ")) else _SECRET.search(line)
    return found[found.lastgroup] if found and found.lastgroup else None


def masked(line: str) -> str:
    """Returns a config line without its secret."""
    secret = secret_in(line)
    return line if secret is None else HIDDEN.join(line.rsplit(secret, 1))


def masked_commands(commands: Iterable[str], mask: Callable[[str], str] = masked) -> list[str]:
    """Returns indented commands without their secrets."""
    return [line.removesuffix(line.lstrip()) + mask(line.lstrip()) for line in commands]


def digest(line: str) -> str:
    """Returns a digest that stands for a line with a secret, in a field that is also hidden."""
    return "sha256:" + hashlib.sha256(line.encode()).hexdigest()


def scrubbed(message: str, sent: Iterable[str] = ()) -> str:
    """Returns a switch's answer on one line, without secrets.

    The answer may quote any word that was `sent`, or a line of the config.
    """
    message = " ".join(masked(" ".join(line.split())) for line in message.splitlines() if line.strip(" ^"))
    return without_words(message, (secret_in(line.strip()) or "" for line in sent))


def without_words(text: str, secrets: Iterable[str]) -> str:
    """Returns the text with every word of the secrets hidden. Short words, such as the `7` of a key's type, stay."""
    words = {word for secret in secrets for word in secret.split() if len(word) > 2}
    for word in sorted(words, key=len, reverse=True):
        text = text.replace(word, HIDDEN)
    return text
