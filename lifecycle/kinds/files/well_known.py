"""Rules for well-known paths: which program must load a file, and which files could lock us out."""

import functools

from lifecycle.kinds.services.kind import DAEMON_RELOAD
from lifecycle.names import matches
from lifecycle.sdk.document import DRAINS

_UNIT_FOLDERS = ("/etc/systemd/system/", "/lib/systemd/system/", "/usr/lib/systemd/system/")
_SSHD = (
    *("/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d/*", "/etc/default/ssh", "/etc/sysconfig/sshd"),
    "/etc/crypto-policies/back-ends/opensshserver.config",
    *(
        f"/etc/systemd/system/{name}.{kind}{drop_in}"
        for name in ("ssh", "sshd")
        for kind in ("service", "socket")
        for drop_in in ("", ".d/*")
    ),
)
_NETWORK_MANAGERS = {
    "netplan": ("/etc/netplan/*.yaml",),
    "systemd-networkd": tuple(
        f"/etc/systemd/network/*.{kind}{drop_in}" for kind in ("network", "netdev") for drop_in in ("", ".d/*")
    ),
    "NetworkManager": (
        *("/etc/NetworkManager/NetworkManager.conf", "/etc/NetworkManager/conf.d/*"),
        "/etc/NetworkManager/system-connections/*",
        *(f"/etc/sysconfig/network-scripts/{name}-*" for name in ("ifcfg", "route", "route6", "rule", "rule6")),
    ),
}
ACTIVATIONS = {program: (f"activate {program}", "") for program in (*_NETWORK_MANAGERS, "sshd")}
"""By program, the trigger that makes it load its files."""
_LOGIN = (
    *("/etc/ssh/*", "*/.ssh/*", "/etc/default/ssh", "/etc/sysconfig/sshd*", "*/systemd/system/ssh*"),
    *("/etc/crypto-policies/*", "/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", "/etc/selinux/config"),
    *("/etc/sudoers*", "/etc/sudo.conf", "/etc/sudo-ldap.conf", "/etc/pam.conf", "/etc/pam.d/*", "/etc/authselect/*"),
    *(f"/etc/security/{name}*" for name in ("access", "faillock", "namespace", "pam_", "time")),
    *("/etc/nologin", "/run/nologin", "/etc/shells", "/etc/login.defs", "/etc/ld.so.preload"),
)
_ACCOUNTS = (
    *("/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow", "/etc/nsswitch.conf", "/etc/nscd.conf"),
    *("/etc/sssd/*", "/etc/krb5.conf", "/etc/krb5.conf.d/*", "/etc/krb5.keytab", "*/.k5login", "/etc/ipa/*"),
    *("/etc/ldap.conf", "/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf", "/etc/openldap/c*certs/*"),
    *("/etc/nslcd.conf", "/etc/*_ldap.conf", "/etc/libnss-ldap.conf", "/etc/yp.conf", "/etc/samba/smb.conf"),
)
_NETWORK = (
    *("/etc/network/*", "/etc/netplan/*", "/etc/systemd/network/*", "/etc/NetworkManager/*", "/etc/sysconfig/network*"),
    *("/etc/systemd/networkd.conf*", "/etc/systemd/resolved.conf*", "/etc/resolv.conf", "/etc/dhcp/dhclient*"),
    *("/etc/dhcpcd.conf", "/etc/iproute2/*", "/etc/udev/rules.d/*net*"),
    *(f"*/systemd/system/{name}*" for name in ("networking", "systemd-networkd", "NetworkManager")),
)
_FIREWALL = (
    *("/etc/nftables*", "/etc/iptables/*", "/etc/ufw/*", "/etc/default/ufw", "/etc/firewalld/*", "/etc/fail2ban/*"),
    *(f"/etc/sysconfig/{name}*" for name in ("iptables", "ip6tables", "nftables", "ebtables", "firewalld")),
    *("/etc/default/netfilter-persistent", "/etc/hosts.allow", "/etc/hosts.deny"),
)
LOCK_OUT_PATHS = (*_LOGIN, *_ACCOUNTS, *_NETWORK, *_FIREWALL)
# Loading a firewall drops the rules that Docker and Kubernetes have added. The others have no safe reload.
NOT_LOADED_AUTOMATICALLY = (
    *("/etc/nftables*", "/etc/iptables/*", "/etc/ufw/*", "/etc/firewalld/*"),
    *(f"/etc/sysconfig/{name}*" for name in ("iptables", "ip6tables", "nftables")),
    *("/etc/network/interfaces*", "/etc/systemd/network/*.link", "/etc/crypto-policies/config"),
)
_FOLDERS_WITH_ACTIVATION = tuple(
    {pattern.partition("*")[0] for patterns in (_SSHD, *_NETWORK_MANAGERS.values()) for pattern in patterns}
)


@functools.lru_cache(maxsize=1024)  # Every node has the same paths.
def with_implied_triggers(path: str, stated: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """Returns the stated triggers, and those without which a change to this file would not be in effect."""
    implied = [DAEMON_RELOAD] if path.startswith(_UNIT_FOLDERS) else []
    if path.startswith(_FOLDERS_WITH_ACTIVATION):
        if matches(path, _SSHD):
            implied.append(ACTIVATIONS["sshd"])
        for program in (name for name, patterns in _NETWORK_MANAGERS.items() if matches(path, patterns)):
            # Only networkd reconfigures a link when its service is reloaded or restarted.
            if program != "systemd-networkd" or not any(unit == program for _, unit in stated):
                implied.append(ACTIVATIONS[program])
            implied.append(DRAINS)
    return (*stated, *(trigger for trigger in implied if trigger not in stated))
