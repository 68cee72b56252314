"""Keeps passwords and keys out of fields and messages."""

import hashlib
import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from lifecycle.sdk.diff import HIDDEN

# A key's number, and the name of a key chain, are no secret and tell one line from another.
_KEYWORD = (
    r"(?<![\w-])(?:(?:[a-z]+-)?(?:password|passwd|passphrase|secret|md5|sha-?\d*)|key-string|key-octet-string"
    r"|snmp-server (?:community|host|user)|authentication (?:text|string)|token|cak"
    r"|(?:(?:[\w-]+-)?key)(?! chain | \d+$| \d+ (?:md5|sha|hmac))) "
)
_LAST_WORD = r"(?<![\w-])authentication (?P<word>\S+)$"
_FIRST_SECRET = re.compile(rf"{_KEYWORD}(?P<rest>\S.*)|{_LAST_WORD}|://[^/\s:]+:(?P<login>\S+)@", re.IGNORECASE)
_AFTER_KEYWORD = re.compile(rf"{_KEYWORD}(?P<rest>\S.*)", re.IGNORECASE)

# A line can hold a program's arguments: `exec` under `daemon`, an event handler's action, an alias or a schedule.
_NAME = r"(?:password|passwd|pwd|pass|passphrase|secret|token|key|community)"
_VALUE = r"""(?:"[^"]*"|'[^']*'|\S)+"""
_IN_ARGUMENTS = re.compile(
    # `-cvauth=key,X`, `password=X`, `token:X` and `"token": "X"`. TerminAttr's `token,/PATH` names a file.
    rf"""{_NAME}["']?(?:=|: ?|,(?<!token,)|,(?!/))(?P<assigned>{_VALUE})"""
    # `--password X`, and a daemon's `option api_key value X`.
    rf"|(?<!\S)(?:-[\w.-]*{_NAME}|option \S*{_NAME} value|bearer|authorization: \w+|sshpass -p) (?P<next>{_VALUE})"
    rf"|(?<!\S)(?:-u|--user)[ =][^\s:]+:(?P<curl>{_VALUE})"
    # EOS also takes `scp:USER:PASSWORD@HOST`. Over HTTP, a login without a password is a token.
    r"|(?:://|\b(?:scp|s?ftp):(?!//))[^/\s:]*:(?P<login>\S+)@|https?://(?P<token>[^/\s:]+)@",
    re.IGNORECASE,
)
_FREE_TEXT = re.compile(r"(?:neighbor \S+ |\d+ )?(?:description|remark) ")
# Most of a large fabric's lines are of this sort, and the patterns above are slow.
_ONLY_ADDRESSES = re.compile(
    r"(?:(?:[\d./]+|neighbor|network|remote-as|peer group fabric|permit|deny|ip|address|host|any)(?: |$))+"
)

# In a reply, what follows a keyword is hidden up to the first word that belongs to a sentence and not to a config.
_PROSE = (
    r"(?:is|are|was|has|does|must|should|can|cannot|not|too|already|exceeds|contains|failed|invalid|required"
    r"|length|strength|format|mismatch)[:,.]?(?: |$)"
)
_IN_REPLY = re.compile(
    rf"(?!(?<=\bat )token \d+: ){_KEYWORD}(?!{_PROSE})(?P<rest>\S.*?)(?=['`]? {_PROSE}|$)"
    rf"|(?<![\w-])authentication (?!{_PROSE})(?P<word>\S+)$",
    re.IGNORECASE,
)
_REJECTED_WORD = re.compile(r"""(\bat token \d+: ['"])(\S+)(['"])""")


@lru_cache(maxsize=8192)
def masked(line: str) -> str:
    """Returns a config line without its secrets."""
    if _ONLY_ADDRESSES.fullmatch(line):
        return line
    line = first_secret_masked(line)
    return line if _FREE_TEXT.match(line) else _hide(_IN_ARGUMENTS, _hide(_AFTER_KEYWORD, line))


def first_secret_masked(line: str) -> str:
    """Returns a line without its first secret, and with any in a program's arguments. Use `masked` to show a line.

    Snapshots and baselines of the earlier release name lines in this way, so what it hides must not change.
    """
    found = None if line.startswith(("description ", "remark ")) else _FIRST_SECRET.search(line)
    return HIDDEN.join(line.rsplit(_secret(found), 1)) if found else line


def _secret(found: re.Match[str]) -> str:
    return found[str(found.lastgroup)]


def _hide(pattern: re.Pattern[str], text: str) -> str:
    """Returns the text with the named group of each match hidden."""

    def hidden(found: re.Match[str]) -> str:
        start, end = found.span(str(found.lastgroup))
        return text[found.start() : start] + HIDDEN + text[end : found.end()]

    return pattern.sub(hidden, text)


def _secrets_in(line: str) -> list[str]:
    """Returns the parts of a config line that `masked` hides."""
    patterns = (_FIRST_SECRET, _AFTER_KEYWORD, _IN_ARGUMENTS) if masked(line) != line else ()
    return [_secret(found).strip("\"'") for pattern in patterns for found in pattern.finditer(line)]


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
    shown = {line: masked(line) for line in map(str.strip, sent)}
    secrets = [secret for line in shown for secret in _secrets_in(line)]
    for line in sorted(shown, key=len, reverse=True):
        message = message.replace(line, shown[line])
    if secrets:
        # EOS quotes the word that it rejects. A secret one may be escaped, or too short to search for.
        public = {word for line in shown.values() for word in line.split()}
        message = _REJECTED_WORD.sub(lambda at: at[0] if at[2] in public else at[1] + HIDDEN + at[3], message)
    lines = (" ".join(line.split()) for line in message.splitlines() if line.strip(" ^"))
    return without_words(" ".join(_hide(_IN_ARGUMENTS, _hide(_IN_REPLY, line)) for line in lines), secrets)


def without_words(text: str, secrets: Iterable[str]) -> str:
    """Returns the text with every word of the secrets hidden. Short words, such as the `7` of a key's type, stay."""
    words = {word for secret in secrets for word in secret.split() if len(word) > 2}
    for word in sorted(words, key=len, reverse=True):
        text = text.replace(word, HIDDEN)
    return text
