"""What goes into a root image, and into the deploy image."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lifecycle.stages.imaging.build.recipe import IDENTITY, BuildInputs
from lifecycle.stages.imaging.build.sources import apt_sources, distribution

HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"

_PACKAGES = (
    *("systemd", "systemd-sysv", "udev", "dbus", "kmod", "libnss-myhostname", "netbase", "iproute2", "procps"),
    *("openssh-server", "sudo", "ca-certificates", "curl", "python3", "zstd", "fdisk", "mtools", "e2fsprogs"),
    # Older releases have these two in systemd itself, and a pattern may match nothing.
    *("?exact-name(systemd-boot-efi)", "?exact-name(systemd-resolved)"),
    "initramfs-tools",
)
_ROOT_PACKAGES = ("python3-apt", "libpam-systemd")
_MASKED = (
    # A slot is committed after its health check, and by nothing else.
    *("systemd-bless-boot.service", "systemd-boot-update.service"),
    # An image does not change by itself.
    *("apt-daily.timer", "apt-daily-upgrade.timer", "motd-news.timer"),
)
_FILES = {
    "/etc/hostname": "localhost\n",
    "/etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "/etc/default/locale": "LANG=C.UTF-8\n",
    # Late in the order, so that any other file that matches a port wins.
    "/etc/systemd/network/90-lifecycle-dhcp.network": """\
[Match]
Name=en* eth*

[Network]
DHCP=ipv4

[DHCPv4]
ClientIdentifier=mac
UseHostname=no
""",
    "/etc/systemd/system/systemd-networkd-wait-online.service.d/any-port.conf": """\
[Service]
ExecStart=
ExecStart=/lib/systemd/systemd-networkd-wait-online --any
""",
    "/etc/systemd/resolved.conf.d/lifecycle.conf": "[Resolve]\nLLMNR=no\nMulticastDNS=no\nFallbackDNS=\n",
}
_ROOT_FILES = {
    # Left alone, initramfs-tools takes both from the machine that builds.
    "/etc/initramfs-tools/conf.d/lifecycle": "RESUME=none\nFSTYPE=ext4\n",
    "/etc/systemd/system/lifecycle-grow-root.service": """\
[Unit]
Description=Grow the root filesystem to its slot
DefaultDependencies=no
After=systemd-remount-fs.service
Before=local-fs.target shutdown.target
Conflicts=shutdown.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/lib/systemd/systemd-growfs /

[Install]
WantedBy=local-fs.target
""",
}
_DATA_GENERATOR = """\
#!/bin/sh
# Mounts the boot disk's partition named "data". A line in fstab could find one on another disk.
for partition in /sys/dev/block/"$(mountpoint -d /)"/../*/uevent; do
    grep -qsx PARTNAME=data "$partition" || continue
    device=/dev/$(sed -n 's/^DEVNAME=//p' "$partition")
    check=systemd-fsck@$(systemd-escape --path "$device").service
    cat >"$3/data.mount" <<END
[Unit]
Requires=$check
After=$check

[Mount]
What=$device
Where=/data
Type=ext4
Options=nofail
END
    mkdir -p "$3/local-fs.target.wants"
    ln -sf ../data.mount "$3/local-fs.target.wants/data.mount"
done
"""
# The deploy image lives in memory, and comes through a BMC. It needs disks and wired ports.
_NOT_DEPLOYED = (
    *(f"/usr/share/{folder}/*" for folder in ("doc", "man", "info", "locale")),
    *(
        f"*/lib/modules/*/kernel/{folder}/*"
        for folder in (
            *("sound", "net/wireless", "net/mac80211", "net/bluetooth", "drivers/net/wireless", "drivers/bluetooth"),
            *("drivers/gpu", "drivers/media", "drivers/iio", "drivers/comedi", "drivers/staging"),
        )
    ),
    *(f"*/lib/firmware/{name}*" for name in ("amdgpu", "radeon", "nvidia", "i915", "iwlwifi", "ath1", "qcom", "mrvl")),
)


class File(NamedTuple):
    path: str
    body: Path | bytes
    mode: str = "0644"


class Command(NamedTuple):
    script: str
    name: str
    """The name of the step in an error message."""


@dataclass
class Contents:
    release: str
    sources: str
    packages: list[str]
    steps: list[File | Command]
    excluded: tuple[str, ...] = ()


def root_contents(inputs: BuildInputs) -> Contents:
    recipe = inputs.recipe
    steps = [
        *_common_steps(recipe.login.user),
        *(File(path, text.encode()) for path, text in _ROOT_FILES.items()),
        File("/etc/systemd/system-generators/lifecycle-data", _DATA_GENERATOR.encode(), "0755"),
        File("/etc/kernel/cmdline", f"{' '.join(recipe.kernel_args)}\n".encode()),
        Command("mkdir -p /data; systemctl enable lifecycle-grow-root.service", "setting up the disk"),
        *(File(path, body, recipe.files[path].mode) for path, body in inputs.files.items()),
        *(
            Command(script, f"the command at {inputs.source.place('commands', index)}")
            for index, script in enumerate(recipe.commands)
        ),
        Command('for kernel in /boot/vmlinuz-*; do update-initramfs -c -k "${kernel#*-}"; done', "making the initrd"),
        _REMOVE_BUILD_TRACES,
    ]
    packages = [*_PACKAGES, _kernel(inputs), *_ROOT_PACKAGES, *recipe.packages]
    return Contents(recipe.release, apt_sources(inputs, with_repositories=True), packages, steps)


def deploy_contents(inputs: BuildInputs, host_key: Path) -> Contents:
    recipe, user = inputs.recipe, inputs.recipe.login.user
    folder = "/root/.ssh" if user == "root" else f"/home/{user}/.ssh"
    steps = [
        *_common_steps(user),
        _REMOVE_BUILD_TRACES,
        File(HOST_KEY, host_key, "0600"),
        File(f"{HOST_KEY}.pub", host_key.with_suffix(".pub")),
        File(f"{folder}/authorized_keys", (inputs.authorized_keys or "").encode(), "0600"),
        Command(f"chmod 0700 {folder}; chown -R {user}: {folder}", "authorizing the key"),
        Command("ln -s sbin/init /init", "making it run from memory"),
    ]
    packages = [*_PACKAGES, _kernel(inputs), *recipe.deploy.packages]
    return Contents(recipe.release, apt_sources(inputs, with_repositories=False), packages, steps, _NOT_DEPLOYED)


def _kernel(inputs: BuildInputs) -> str:
    return inputs.recipe.kernel or distribution(inputs.recipe.distribution).kernel


def _common_steps(user: str) -> list[File | Command]:
    steps: list[File | Command] = [File(path, text.encode()) for path, text in _FILES.items()]
    units = f"systemctl enable systemd-networkd systemd-resolved; systemctl mask {shlex.join(_MASKED)}"
    steps.append(Command(units, "setting up services"))
    if user != "root":
        # sshd takes the default password, "!", for a locked account.
        steps.append(Command(f"useradd --create-home --shell=/bin/bash --password='*' {user}", f"adding {user}"))
        steps.append(File("/etc/sudoers.d/lifecycle", f"{user} ALL=(ALL:ALL) NOPASSWD: ALL\n".encode(), "0440"))
    return steps


_REMOVE_BUILD_TRACES = Command(
    f"rm -f /etc/ssh/ssh_host_* /var/lib/systemd/random-seed /var/lib/dbus/machine-id {IDENTITY}\n"
    "rm -f /etc/apt/apt.conf.d/99mmdebstrap /etc/dpkg/dpkg.cfg.d/99mmdebstrap /etc/.resolv.conf.systemd-resolved.bak\n"
    ": >/etc/machine-id\n"
    "ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf",
    "removing the traces of the build",
)
