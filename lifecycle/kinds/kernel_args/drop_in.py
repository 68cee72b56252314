"""The file in /etc/default/grub.d that sets one argument."""

import re

# The first group is all that comes before the argument, with its quotes closed.
_DROP_IN = r"""# Managed by lifecycle.
lifecycle_without() {{
    printf %s "$1" | tr '\n\t' '  ' | sed -E -e :again \
        -e 's/^((("[^"]*"|[^"])* )?)({name}(=("[^"]*"|[^ "])*)?|"{name}(=[^"]*)?")( |$)/\1/' -e 't again'
}}
GRUB_CMDLINE_LINUX="$(lifecycle_without "$GRUB_CMDLINE_LINUX")"
GRUB_CMDLINE_LINUX_DEFAULT="$(lifecycle_without "$GRUB_CMDLINE_LINUX_DEFAULT")"'{added}'
"""


def needs_quotes(word: str) -> bool:
    return not re.fullmatch(r"[\w.,:/=+@%-]+", word, re.ASCII)


def drop_in_for(name: str, words: list[str]) -> str:
    """Returns the file's text. It adds to GRUB_CMDLINE_LINUX_DEFAULT, so a bad argument spares the recovery entry."""
    quoted = (word.replace("=", '="', 1) + '"' if needs_quotes(word) else word for word in words)
    pattern = name.replace(".", "[.]").replace("_", "[-_]")
    return _DROP_IN.format(name=pattern, added="".join(f" {word}" for word in quoted))


def is_generated(name: str, text: str) -> bool:
    """Returns whether the text is what `drop_in_for` returns for some values of the argument."""
    start, end = drop_in_for(name, []).removesuffix("'\n"), "'\n"
    word = " " + re.escape(name).replace("_", "[-_]") + r"""(="[^"']*"|=[^ "']*)?"""
    return bool(re.fullmatch(f"{re.escape(start)}({word})*{end}", text))
