#!/usr/bin/python3 -S
"""Stands in for the programs that would change a test host's kernel, which is this machine's. It goes by its name.

It keeps to /sys/module, /proc/cmdline and the like, over which `give_kernel` has mounted plain files.
"""

import glob
import json
import os
import shlex
import shutil
import subprocess
import sys

# By module and parameter, the default. None is a parameter that the kernel does not show.
MODULES = {
    "nouveau": {},
    "nvidia": {"NVreg_EnableGpuFirmware": "18", "NVreg_RestrictProfilingToAdminUsers": "1"},
    "nvidia_peermem": {"peerdirect_support": "0", "verbose": "N", "secret": None},
}
ENTRIES = "/boot/entries.json"
INITRAMFS = "/boot/initramfs-config"


def read(path):
    with open(path) as stream:
        return stream.read()


def write(path, text, mode="w"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, mode) as stream:
        stream.write(text)


def lines_in(pattern):
    return [line for path in sorted(glob.glob(pattern)) for line in read(path).splitlines()]


def load(name, config):
    if os.path.exists(f"/sys/module/{name}"):
        return
    if name == "nvidia" and os.path.exists("/sys/module/nouveau"):
        sys.exit("modprobe: ERROR: could not insert 'nvidia': No such device")
    given = (word for line in config if line.startswith(f"options {name} ") for word in shlex.split(line)[2:])
    values = MODULES[name] | dict(word.split("=", 1) for word in given)
    write(f"/sys/module/{name}/initstate", "live\n")
    write(f"/sys/module/{name}/refcnt", "0\n")
    write(f"/run/loaded-with/{name}", json.dumps(values))
    if name == "nvidia":
        text = "".join(f"{option[6:]}: {int(value, 0)}\n" for option, value in values.items())
        write("/proc/driver/nvidia/params", text.replace("RestrictProfilingToAdminUsers", "RmProfilingAdminOnly"))
        return
    for option, default in MODULES[name].items():
        if default is not None:
            value = {"1": "Y", "0": "N"}.get(values[option], values[option]) if default == "N" else values[option]
            write(f"/sys/module/{name}/parameters/{option}", value + "\n")


def modprobe(*arguments):
    config, name = lines_in("/etc/modprobe.d/*.conf"), arguments[-1]
    if name == "--showconfig":
        print("\n".join(config))
    elif "--dry-run" not in arguments:
        load(name, config)
    elif name in MODULES and not os.path.exists(f"/sys/module/{name}"):
        print(f"insmod {name}.ko")


def rmmod(name):
    shutil.rmtree(f"/sys/module/{name}")


def modinfo(_, name):
    print("".join(f"{option}:What it does (int)\n" for option in MODULES[name]), end="")


def update_initramfs(_update, _kernel, release):
    """An initramfs is its copy of the config."""
    if os.path.exists("/run/kernel/broken-hook"):
        sys.exit("E: /etc/initramfs-tools/hooks/broken failed with return 1.")
    for path in glob.glob("/boot/initrd.img-" + release.replace("all", "*")) or [INITRAMFS]:
        write(path + ".new", "\n".join(lines_in("/etc/modprobe.d/*.conf")))
        os.replace(path + ".new", path)


def grubby(*arguments):
    entries = json.loads(read(ENTRIES))
    if arguments[0].startswith("--info="):
        for index, kernel in enumerate(list(entries)[: 1 if arguments[0] == "--info=DEFAULT" else None]):
            print(f'index={index}\nkernel="{kernel}"\nargs="{entries[kernel]}"\nroot="/dev/sda2"')
        return
    _, which, action, text = arguments
    names = [word.partition("=")[0] for word in text.split()]
    for kernel in entries if which == "ALL" else [which]:
        kept = [word for word in entries[kernel].split() if word.partition("=")[0] not in names]
        entries[kernel] = " ".join(kept + text.split() if action == "--args" else kept)
    write(ENTRIES, json.dumps(entries))


def grub_editenv(_file, _set, setting):
    write("/boot/grub/grubenv", setting)


def boot_entry():
    """Returns the command line and the initramfs."""
    if not os.path.exists("/boot/grub/grub.cfg"):
        return "BOOT_IMAGE={} root=/dev/sda2 {}".format(*next(iter(json.loads(read(ENTRIES)).items()))), INITRAMFS
    is_trial = "lifecycle_trial=1" in lines_in("/boot/grub/grubenv")
    if is_trial:
        os.remove("/boot/grub/grubenv")
    lines = ([] if is_trial else lines_in("/boot/grub/custom.cfg")) + lines_in("/boot/grub/grub.cfg")
    words = next(shlex.split(line) for line in lines if line.split()[:1] == ["linux"])
    initramfs = next((line.split()[-1] for line in lines if line.split()[:1] == ["initrd"]), INITRAMFS)
    return "BOOT_IMAGE=" + " ".join(f'"{word}"' if " " in word else word for word in words[1:]), initramfs


def boots(line, initramfs):
    """The argument `crash` ends a boot in a reset. So does an option of that value, wherever it is read from."""
    if "crash" in line.split() or any("=crash" in line for line in lines_in(initramfs)):
        return False
    for unit in (word.partition("=")[2] for word in line.split() if word.startswith("systemd.wants=")):
        for setting in lines_in(f"/etc/systemd/system/{unit}"):
            if setting.startswith("ExecStart="):
                subprocess.run(shlex.split(setting.partition("=")[2]), check=True)
    return not any("=crash" in line for line in lines_in("/etc/modprobe.d/*.conf"))


def systemd_run(*_):
    """Reboots. The initramfs loads nouveau for the hardware, under its own copy of the config."""
    for folder in (*glob.glob("/sys/module/*"), "/proc/driver/nvidia", "/run/lifecycle-modules"):
        shutil.rmtree(folder, ignore_errors=True)
    entry = boot_entry()
    if not boots(*entry) and not boots(*(entry := boot_entry())):
        write("/run/kernel/boot-loop", "")
    line, initramfs = entry
    write("/run/kernel/cmdline", line + "\n")
    if "blacklist nouveau" not in lines_in(initramfs):
        load("nouveau", [])
    for name in set(lines_in("/etc/modules-load.d/*.conf")) & MODULES.keys():
        load(name, lines_in("/etc/modprobe.d/*.conf"))
    write("/run/kernel/boot_id", "x", "a")


def systemctl(*arguments):
    print("running" if arguments == ("is-system-running",) else "")


if __name__ == "__main__":
    globals()[os.path.basename(sys.argv[0]).replace("-", "_")](*sys.argv[1:])
