"""Gives a test host a kernel, a boot loader and reboots that are only files in its own mount namespace."""

import json
import subprocess
from pathlib import Path

import pytest

ENTRIES = {"/boot/vmlinuz-2": "ro quiet iommu=off console=tty0", "/boot/vmlinuz-1": "ro iommu=soft"}
_SET_UP = r"""
for folder in /sys/module /sys/firmware /proc/driver /boot; do mount -t tmpfs tmpfs $folder; done
mkdir -p /run/kernel /run/systemd/system
touch /run/kernel/cmdline /run/kernel/boot_id
mount --bind /run/kernel/cmdline /proc/cmdline
mount --bind /run/kernel/boot_id /proc/sys/kernel/random/boot_id
rm -rf /etc/modprobe.d /etc/modules-load.d /lib/modprobe.d /etc/default/grub* /etc/grub.d
chmod +x /opt/kernel
for name in modprobe rmmod modinfo update-initramfs grubby grub-editenv systemd-run systemctl; do
    rm -f /usr/sbin/$name /usr/bin/$name
    ln -s /opt/kernel /usr/bin/$name
done
mkdir -p /lib/modules/$(uname -r); cd /lib/modules/$(uname -r)
printf '%s\n' kernel/nouveau.ko.zst: updates/nvidia.ko: 'updates/nvidia-peermem.ko.xz: updates/nvidia.ko' > modules.dep
echo kernel/drivers/block/loop.ko > modules.builtin
"""
DEFAULTS = """GRUB_CMDLINE_LINUX='console=tty1 iommu=off dyndbg="file a.c quiet +p"'
GRUB_CMDLINE_LINUX_DEFAULT="quiet console=ttyS1 intel-iommu=off"
"""
# The one program of GRUB's that needs a disk.
GRUB_PROBE = '#!/bin/sh\ncase "$*" in *=device*) echo /dev/none;; *=fs|*"-t fs"*) echo ext2;; esac\n'


def give_kernel(host):
    host.write("/opt/kernel", Path(__file__).with_name("kernel_stand_in.py").read_bytes())
    host.sh(_SET_UP)
    host.write("/boot/entries.json", json.dumps(ENTRIES))
    boot(host)
    return host


def give_grub(host, request, kernels="touch /boot/vmlinuz-6.1"):
    programs = ("./usr/sbin/grub-mkconfig", "./usr/bin/grub-script-check", "./usr/share/grub/grub-mkconfig_lib")
    scripts = (f"./etc/grub.d/{name}" for name in ("00_header", "10_linux", "41_custom"))
    unpack(host, debian_package(request, "grub-common"), *programs, *scripts)
    unpack(host, debian_package(request, "grub2-common"), "./usr/sbin/update-grub")
    host.write("/usr/sbin/grub-probe", GRUB_PROBE)
    host.write("/usr/bin/grub-mkrelpath", '#!/bin/sh\necho "$1"\n')
    host.write("/etc/default/grub", DEFAULTS)
    host.sh("chmod +x /usr/sbin/grub-probe /usr/bin/grub-mkrelpath; mkdir /boot/grub")
    host.sh(kernels)
    host.sh("update-grub")
    boot(host)
    return host


def boot(host):
    host.sh("systemd-run; printf b > /run/kernel/boot_id")


def reboots(host):
    return host.sh("cat /proc/sys/kernel/random/boot_id").count("x")


def debian_package(request, name):
    """To be unpacked and not installed, so that this machine's boot is left alone."""
    folder = request.config.cache.mkdir("debian-packages")
    if not list(folder.glob(f"{name}_*.deb")):
        subprocess.run(["apt-get", "download", "-qq", name], cwd=folder, capture_output=True, timeout=120)
    return next(folder.glob(f"{name}_*.deb"), None) or pytest.skip(f"apt-get cannot download {name}")


def unpack(host, package, *members):
    archive = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=True).stdout
    host.sh(f"tar -x --keep-directory-symlink -C / {' '.join(members)}", archive)
