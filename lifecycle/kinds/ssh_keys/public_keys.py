"""Validates the keys that a site declares, since sshd silently skips a bad line. No message quotes a key."""

import re
from typing import Annotated

from pydantic import AfterValidator

from lifecycle.node.ssh_keys.read import authorized_key
from lifecycle.site.diagnostics import ProblemError

_OPTION = re.compile(
    r"(?:(?:no-)?(?:(?:agent|port|x11)-forwarding|pty|user-rc|touch-required|verify-required)|restrict|cert-authority"
    r'|(?:command|environment|expiry-time|from|permitlisten|permitopen|principals|tunnel)="(?:\\"|\\(?!")|[^"\\])*")'
    r"(?:,(?!$)|$)",
    re.IGNORECASE,
)
_FORM = "Give a line as in authorized_keys: options if any, the type, the key, and a comment if any."


def _refuse_private(text: str) -> None:
    if "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text:
        raise ProblemError("this is a private key", "Give the public one, which `ssh-keygen -y -f FILE` prints.")


def _is_whole(key_type: str, blob: bytes) -> bool:
    """Returns whether a key is complete. It is a series of strings, each after its length, starting with its type."""
    strings, position = [], 0
    while position < len(blob):
        start = position + 4
        position = start + int.from_bytes(blob[position:start])
        strings.append(blob[start:position])
    return position == len(blob) and len(strings) > 1 and strings[0] == key_type.encode()


def _public_key(text: str) -> str:
    _refuse_private(text)
    line = text.removeprefix("\ufeff").strip()
    if re.search(r"[\x00-\x08\x0a-\x1f\ud800-\udfff]", line):
        raise ProblemError("a key must be one line of text", "Give several keys as a list.")
    if not (key := authorized_key(line)):
        raise ProblemError("this is not an OpenSSH public key", f"{_FORM} Files go under `key_files`.")
    if not _is_whole(key["type"], key["blob"]):
        raise ProblemError("the key is cut short, or not of the type that it names", "Copy it again from its file.")
    if _OPTION.sub("", key["options"]):
        raise ProblemError(
            "the key has an option that sshd does not know", 'See sshd(8). Values need quotes: from="...".'
        )
    return line


PublicKey = Annotated[str, AfterValidator(_public_key)]


def keys_in_file(name: str, content: bytes) -> list[str]:
    """Returns the public keys in a file. Raises ProblemError for a bad line, or if there is no key."""
    # PowerShell writes UTF-16.
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    keys = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                keys.append(_public_key(line))
            except ProblemError as error:
                raise ProblemError(f"{name}:{number}: {error.cause}", error.suggestion) from None
    if not keys:
        raise ProblemError(f"{name} holds no key", _FORM)
    return keys
