"""Tells which Linux distribution a node runs."""

from lifecycle.node.reading import UnreadableError, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict

OS_FAMILY_BY_ID = {"debian": "debian", "ubuntu": "debian", "rhel": "rhel", "centos": "rhel", "fedora": "rhel"}


def os_release() -> "Dict[str, str]":
    """Returns the variables in /etc/os-release."""
    text = text_of("/etc/os-release") or text_of("/usr/lib/os-release") or ""
    pairs = (line.strip().partition("=") for line in text.splitlines())
    return {name: value.strip("\"'") for name, _, value in pairs}


def os_family() -> str:
    """Returns `debian`, `rhel`, or else the system's own ID.

    It does not look for apt or dnf, since either can be installed on the other family.
    """
    release = os_release()
    ids = (release.get("ID", "") + " " + release.get("ID_LIKE", "")).lower().split()
    if not ids:
        raise UnreadableError("/etc/os-release is missing or has no ID")
    return next((OS_FAMILY_BY_ID[name] for name in ids if name in OS_FAMILY_BY_ID), ids[0])


def read_family(_: object) -> "Dict[str, str]":
    try:
        return {"family": os_family()}
    except (OSError, UnreadableError) as error:
        return {"unreadable": str(error)}
