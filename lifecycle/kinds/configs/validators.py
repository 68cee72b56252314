"""The programs that can check a configuration file without loading it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from lifecycle.sdk.document import Document, describe

# In a copy, since netplan writes what it generates. Offline, or it would have systemd and udev reload.
_NETPLAN = """
root=$(mktemp -d) && trap 'rm -rf "$root"' EXIT && cd "$root" || exit
for folder in /lib/netplan /etc/netplan /run/netplan; do
    if [ -d $folder ]; then mkdir -p .$folder && find -L $folder -maxdepth 1 -type f -exec cp -pt .$folder {} +; fi
done
said=$(SYSTEMD_OFFLINE=1 netplan generate --root-dir "$root" 2>&1) && exit
printf '%s\\n' "$said" | sed "s|$root||g"
exit 1
"""


@dataclass(frozen=True)
class Validator:
    program: str
    """Where it is not installed, nothing reads the files."""
    command: tuple[str, ...]
    paths: tuple[str, ...]
    """Patterns of the files whose change or removal it judges."""
    is_strict: bool = True
    """Whether an error in any file keeps the program from loading all. Otherwise those elsewhere are let pass."""
    only_if: str = ""
    """A file without which there is nothing to check."""
    depends_on: tuple[str, ...] = ()
    """Patterns of other resources that can make the files valid. With one in the change, a plan cannot judge."""
    names_accounts: bool = False
    """Whether an earlier stage, too, can make them valid."""
    chatter: str = "^$"
    """Matches the lines of its output that are no errors."""

    def files_in(self, work: Document) -> list[str]:
        return [
            key for kind, key in work if kind == "files" and any(fnmatchcase(key, pattern) for pattern in self.paths)
        ]

    def must_wait_for(self, work: Document) -> bool:
        return any(fnmatchcase(describe(address), pattern) for address in work for pattern in self.depends_on)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("program", "command", "is_strict", "only_if", "chatter")}


def _firewall(program: str, option: str, file: str, *included: str) -> Validator:
    """Rules name accounts, and need the kernel's modules."""
    depends_on = ("packages *", "users *", "groups *", "modules *", "files /etc/netplan/*", "files */network/*")
    return Validator(
        program,
        (program, *option.split(), file),
        (file, *included),
        only_if=file,
        depends_on=depends_on,
        names_accounts=True,
    )


_VALIDATORS = (
    # With -f, visudo does not insist on mode 0440, and neither does sudo.
    Validator(
        "visudo",
        ("visudo", "-c", "-f", "/etc/sudoers"),
        ("/etc/sudoers", "/etc/sudoers.d/*"),
        is_strict=False,
        depends_on=("packages sudo*",),
        chatter=": parsed OK$|^Warning: ",
    ),
    Validator(
        "sshd",
        ("sshd", "-t"),
        ("/etc/ssh/sshd_config*", "/etc/ssh/ssh_host_*"),
        depends_on=("packages openssh*",),
        chatter="Deprecated option|^@",
    ),
    Validator(
        "netplan",
        ("sh", "-c", _NETPLAN),
        ("/etc/netplan/*",),
        depends_on=("packages *netplan*", "packages openvswitch*"),
        chatter="WARNING",
    ),
    _firewall("nft", "--check --file", "/etc/nftables.conf", "/etc/nftables.d/*", "/etc/nftables/*"),
    _firewall("nft", "--check --file", "/etc/sysconfig/nftables.conf", "/etc/nftables/*"),
    _firewall("iptables-restore", "--test", "/etc/iptables/rules.v4"),
    _firewall("iptables-restore", "--test", "/etc/sysconfig/iptables"),
    _firewall("ip6tables-restore", "--test", "/etc/iptables/rules.v6"),
    _firewall("ip6tables-restore", "--test", "/etc/sysconfig/ip6tables"),
)


def validators_for(work: Document) -> list[Validator]:
    return [validator for validator in _VALIDATORS if validator.files_in(work)]
