"""The programs that can check a configuration file without loading it."""

from dataclasses import dataclass
from typing import Any

from lifecycle.names import matches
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
    """A program that checks some configuration files."""

    program: str
    """If it is not installed, nothing reads the files, and the check is skipped."""
    command: tuple[str, ...]
    paths: tuple[str, ...]
    """Patterns of the files that it checks when they are changed or removed."""
    is_strict: bool = True
    """Whether an error in any file keeps the program from loading all. If not, old errors elsewhere are ignored."""
    only_if: str = ""
    """A file without which there is nothing to check."""
    depends_on: tuple[str, ...] = ()
    """Patterns of other resources that can make the files valid. If one changes too, the plan cannot check."""
    names_accounts: bool = False
    """Whether the files can name accounts, which an earlier stage may create."""
    harmless_lines: str = "^$"
    """Matches the lines of its output that are not errors."""

    def files_in(self, work: Document) -> list[str]:
        return [key for kind, key in work if kind == "files" and matches(key, self.paths)]

    def must_wait_for(self, work: Document) -> bool:
        """Returns whether the files can be checked only after other changes in `work` are made."""
        return any(matches(describe(address), self.depends_on) for address in work)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("program", "command", "is_strict", "only_if", "harmless_lines")}


def _firewall(program: str, option: str, file: str, *included: str) -> Validator:
    """Returns the validator for firewall rules. They can name accounts, and they need kernel modules."""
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
        harmless_lines=": parsed OK$|^Warning: ",
    ),
    Validator(
        "sshd",
        ("sshd", "-t"),
        ("/etc/ssh/sshd_config*", "/etc/ssh/ssh_host_*"),
        depends_on=("packages openssh*",),
        harmless_lines="Deprecated option|^@",
    ),
    Validator(
        "netplan",
        ("sh", "-c", _NETPLAN),
        ("/etc/netplan/*",),
        depends_on=("packages *netplan*", "packages openvswitch*"),
        harmless_lines="WARNING",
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
