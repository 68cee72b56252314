"""What follows from a file's path alone."""

from collections.abc import Sequence

from lifecycle.kinds.services.kind import DAEMON_RELOAD

_UNIT_FOLDERS = ("/etc/systemd/system/", "/lib/systemd/system/", "/usr/lib/systemd/system/")
LOCK_OUT_PATHS = (
    *(
        "/etc/ssh/*",
        "*/.ssh/*",
        "/etc/default/ssh",
        "/etc/systemd/system/ssh*",
        "/etc/hosts.allow",
        "/etc/hosts.deny",
    ),
    *("/etc/sudoers*", "/etc/pam.d/*", "/etc/security/access*", "/etc/nologin", "/etc/nsswitch.conf"),
    *("/etc/passwd", "/etc/shadow", "/etc/group", "/etc/sssd/*"),
    *("/etc/network/*", "/etc/netplan/*", "/etc/systemd/network/*", "/etc/NetworkManager/*"),
    *("/etc/sysconfig/network*", "/etc/nftables*", "/etc/iptables/*", "/etc/ufw/*", "/etc/firewalld/*"),
)


def with_implied_triggers(path: str, stated: Sequence[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """Returns the stated triggers, and those without which a change to this file would not be in effect."""
    return (*stated, DAEMON_RELOAD) if path.startswith(_UNIT_FOLDERS) else tuple(stated)
