"""Stand-ins for NVIDIA's packages, named and linked like the real ones, and for the kernel that loads them.

A module is a file that holds its version. At boot the stand-in kernel shows it in a /sys/module of its own.
"""

import base64
import shlex
import struct
from dataclasses import dataclass, field

from tests.kinds import repository, rpms

OLD, NEW, NEWER, BROKEN = "550.90.07", "570.124.06", "570.133.20", "575.57.08"
MODULE = "/usr/lib/stand-in/nvidia.ko"
KERNEL = f"""#!/bin/sh
for each in /sys/module /sys/bus/pci/devices; do mountpoint -q $each || mount -t tmpfs tmpfs $each; done
rm -rf /sys/module/nvidia*
gpu=/sys/bus/pci/devices/0000:10:00.0
mkdir -p $gpu; echo 0x10de > $gpu/vendor; echo 0x030200 > $gpu/class
if grep -qs '^[0-9]' {MODULE}; then
    mkdir /sys/module/nvidia; cp {MODULE} /sys/module/nvidia/version
    if grep -qsx nvidia_peermem /etc/modules-load.d/*.conf; then mkdir /sys/module/nvidia_peermem; fi
fi
"""
_KERNEL_UNIT = """[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/stand-in-kernel
[Install]
WantedBy=multi-user.target
"""
_FABRIC_MANAGER = """#!/bin/sh
[ "$1" = --version ] && exec echo "Fabric Manager version is : {0}"
grep -qsx {0} /sys/module/nvidia/version
"""
_FABRIC_MANAGER_UNIT = "[Unit]\nAfter=stand-in-kernel.service\n" + _KERNEL_UNIT.replace(
    "/usr/local/sbin/stand-in-kernel", "/usr/bin/nv-fabricmanager"
)


@dataclass
class Package:
    name: str
    version: str
    needs: list[str] = field(default_factory=list)
    """As rpm writes them."""
    files: dict[str, str] = field(default_factory=dict)
    one_of: str = ""
    """A virtual package, of which only one provider can be installed."""
    script: str = ""
    provides: str = ""
    removal_script: str = ""


def _files_of_fabric_manager(version):
    return {
        "/usr/bin/nv-fabricmanager": _FABRIC_MANAGER.format(version),
        "/usr/lib/systemd/system/nvidia-fabricmanager.service": _FABRIC_MANAGER_UNIT,
    }


def _module(version):
    return {MODULE: "Invalid module format\n" if version == BROKEN else f"{version}\n"}


def debs(driver, build_script=""):
    """The branch is in each name. From 570 on, the driver needs one more package that is not NVIDIA's."""
    branch, version = driver[:3], f"{driver}-0ubuntu1"
    settings = {f"/etc/modprobe.d/nvidia-{branch}.conf": "blacklist nouveau\n"}
    module_needs = ["dkms", *(["egl-helper"] if branch >= "570" else [])]
    driver_needs = [f"nvidia-dkms-{branch} = {version}", f"libnvidia-compute-{branch} >= {version}"]
    return [
        Package(f"nvidia-driver-{branch}", version, driver_needs),
        Package(f"nvidia-dkms-{branch}", version, module_needs, _module(driver) | settings, "nvidia-ko", build_script),
        Package(f"libnvidia-compute-{branch}", version, one_of="libnvidia-compute"),
        Package(f"libnvidia-nscq-{branch}", f"{driver}-1"),
        Package(f"nvidia-fabricmanager-{branch}", f"{driver}-1", [], _files_of_fabric_manager(driver), "nvidia-fm"),
    ]


def _module_file(driver):
    """An ELF file with only a .modinfo section, which is all that modinfo reads."""
    names, info = b"\0.modinfo\0.shstrtab\0", f"version={driver}\0name=nvidia\0".encode()
    sections = [(0, 0, 0, 0), (1, 1, 64 + len(names), len(info)), (10, 3, 64, len(names))]
    header = struct.pack(
        "<4s3B9x2HI3QI6H", b"\x7fELF", 2, 1, 1, 1, 62, 1, 0, 0, 64 + len(names + info), 0, 64, 0, 0, 64, 3, 2
    )
    table = (struct.pack("<2I4Q2I2Q", name, kind, 0, 0, at, size, 0, 0, 1, 0) for name, kind, at, size in sections)
    return base64.b64encode(header + names + info + b"".join(table)).decode()


def ubuntu_kernel(abi):
    release, version = f"6.8.0-{abi}-generic", f"6.8.0-{abi}.1"
    files = {f"/boot/vmlinuz-{release}": "", f"/usr/lib/modules/{release}/modules.order": ""}
    return [
        Package(f"linux-image-{release}", version, files=files),
        Package("linux-image-generic", version, [f"linux-image-{release}"]),
        Package("linux-generic", version, [f"linux-image-generic = {version}"]),
    ]


def ubuntu_driver(driver, *abis):
    """With signed modules for these kernels. Their metapackage provides the DKMS package, which builds for none."""
    branch, version = f"{driver[:3]}-server", f"{driver}-0ubuntu1"

    def of_this_driver(name):
        return [f"{name}-{branch} <= {driver}-1", f"{name}-{branch} >= {driver}"]

    common = of_this_driver("nvidia-kernel-common")
    packages = [
        Package(f"nvidia-driver-{branch}", version, common + of_this_driver("nvidia-dkms")),
        Package(f"nvidia-kernel-common-{branch}", version, one_of="nvidia-kernel-common"),
        Package(f"nvidia-dkms-{branch}", version, [*common, "dkms"], one_of="nvidia-dkms-kernel"),
    ]
    for abi in abis:
        release, its_version = f"6.8.0-{abi}-generic", f"6.8.0-{abi}.1+{driver}"
        name, folder = f"linux-modules-nvidia-{branch}", f"/lib/modules/{release}/kernel/nvidia-{driver[:3]}srv"
        # The module is linked on the node, and so is in no package.
        link = f"mkdir -p {folder}; echo {_module_file(driver)} | base64 -d > {folder}/nvidia.ko"
        needs, provides = [f"linux-image-{release}", *common], f"nvidia-dkms-{branch} (= {version})"
        packages += [
            Package(f"{name}-{release}", its_version, needs, script=link, removal_script=f"rm -r {folder}"),
            Package(f"{name}-generic", its_version, [f"{name}-{release} = {its_version}", *common], provides=provides),
        ]
    return packages


def nvlink5(driver):
    branch = driver[:3]
    needs = [f"{name}-{branch} >= {driver}" for name in ("nvidia-fabricmanager", "libnvidia-nscq")]
    return Package(f"nvlink5-{branch}", f"{driver}-1", [*needs, "nvlsm"])


# Boots the newest kernel, with the module that it has.
NEWEST_KERNEL = f"""#!/bin/sh
release=$(ls /boot | sort -V | tail -n 1 | cut -d - -f 2-)
mkdir -p $(dirname {MODULE})
find /lib/modules/$release -name nvidia.ko -exec modinfo -F version {{}} + > {MODULE}
{KERNEL}"""


def rpms_of(driver):
    """The names stay, but for the precompiled module's, which has the version in it."""
    version = f"3:{driver}-1.el9"
    needs = [f"nvidia-kmod = {version}", f"nvidia-driver-cuda-libs >= {version}"]
    return [
        Package("nvidia-driver-cuda", version, needs + (["egl-helper"] if driver >= "570" else [])),
        Package("nvidia-driver-cuda-libs", version),
        Package(f"kmod-nvidia-{driver}-5.14.0", version, [], _module(driver), f"nvidia-kmod = {version}"),
        Package(f"libnvidia-nscq-{driver[:3]}", f"{driver}-1"),
        Package("nvidia-fabric-manager", f"{driver}-1", [], _files_of_fabric_manager(driver)),
    ]


OTHERS = [Package("dkms", "3.0-1"), Package("egl-helper", "1.1-1"), Package("libnvidia-container1", "1.17.0-1")]


def put(path, text):
    """A shell command."""
    mode = "755" if text.startswith("#!") else "644"
    return f"printf %s {shlex.quote(text)} | install -D -m {mode} /dev/stdin {path}"


def apt_repository(*packages):
    """A shell script that adds the packages to /opt/repository, and makes that apt's only source."""
    script = ["set -e; mkdir -p /opt/repository; cd /opt/repository"]
    for package in packages:
        needs = ", ".join(
            f"{name} ({rest})" if rest else name for name, _, rest in (n.partition(" ") for n in package.needs)
        )
        control = {"Package": package.name, "Version": package.version, "Architecture": "all", "Depends": needs}
        control |= dict.fromkeys(("Provides", "Conflicts"), package.one_of) | {
            "Maintainer": "test",
            "Description": "tiny",
        }
        control["Provides"] = ", ".join(filter(None, (package.one_of, package.provides)))
        files = package.files | {
            "/DEBIAN/control": "".join(f"{key}: {value}\n" for key, value in control.items() if value),
            "/DEBIAN/conffiles": "".join(f"{path}\n" for path in package.files if path.startswith("/etc")),
            "/DEBIAN/postinst": f"#!/bin/sh\n{package.script}\n",
        }
        if package.removal_script:
            files["/DEBIAN/prerm"] = f"#!/bin/sh\n{package.removal_script}\n"
        deb = f"{package.name}_{package.version}_all.deb"
        script += [
            "rm -rf /tmp/tree",
            *(put(f"/tmp/tree{path}", text) for path, text in files.items()),
            f"dpkg-deb --build -Znone /tmp/tree {deb} > /dev/null",
            f"{{ cat /tmp/tree/DEBIAN/control; echo Filename: ./{deb}; echo Size: $(stat -c %s {deb})",
            f"echo SHA256: $(sha256sum < {deb} | cut -c -64); echo; }} > {deb}.entry",
        ]
    script += ["echo 'deb [trusted=yes] file:/opt/repository ./' > /etc/apt/sources.list"]
    return "\n".join([*script, "cat *.entry > Packages; apt-get update"])


def withdraw_debs(pattern):
    return f"cd /opt/repository; rm {pattern}; cat *.entry > Packages; apt-get clean"


def dnf_repository(*packages):
    script = ["set -e; mkdir -p /opt/repository"]
    for package in packages:
        epoch, _, rest = package.version.rpartition(":")
        tags = dict(zip(("Version", "Release"), rest.split("-"), strict=True))
        tags |= {"Name": package.name, "Epoch": epoch, "Requires": ", ".join(package.needs), "Provides": package.one_of}
        tags |= {"Summary": "tiny", "License": "MIT", "AutoReqProv": "no", "BuildArch": "noarch"}
        spec = [*(f"{tag}: {value}" for tag, value in tags.items() if value), "%description", "%install"]
        spec += ["cp -a /tmp/tree/. %{buildroot}", "%files", *package.files]
        script += [
            "rm -rf /tmp/tree; mkdir /tmp/tree",
            *(put(f"/tmp/tree{path}", text) for path, text in package.files.items()),
            put("/tmp/tiny.spec", "\n".join(spec) + "\n"),
            "rpmbuild --quiet -bb --define '_rpmdir /opt/repository' /tmp/tiny.spec",
        ]
    return "\n".join([*script, "createrepo_c --quiet /opt/repository"])


STAND_IN_KERNEL = "\n".join(
    [
        put("/usr/local/sbin/stand-in-kernel", KERNEL),
        put("/etc/systemd/system/stand-in-kernel.service", _KERNEL_UNIT),
    ]
)

# A test host has no systemd. These two programs replace the real ones in its own overlay, and never call them.
_SYSTEMCTL = """#!/bin/sh
case "$1 $2" in
    is-system-running*) if [ -s /run/failed ]; then echo degraded; exit 1; fi; echo running;;
    list-units*) cat /run/failed;;
    "is-active nvidia-fabricmanager.service") cat /run/fabric-manager;;
    "is-enabled nvidia-fabricmanager.service") cat /etc/fabric-manager;;
    *"able nvidia-fabricmanager.service") echo "$1d" > /etc/fabric-manager;;
esac
"""
_REBOOT = """#!/bin/sh
rm -f /run/lifecycle-*
echo boot >> /var/log/boots
cat /proc/sys/kernel/random/uuid > /run/boot_id
stand-in-kernel
if grep -qx enabled /etc/fabric-manager && nv-fabricmanager; then echo active; fi > /run/fabric-manager
"""


def make_bootable(host, family):
    """From then on, `systemd-run` is a reboot as far as a driver can tell."""
    if family == "rhel":
        rpms.publish(host)
    else:
        repository.publish(host, "tiny 1")
    script = [
        STAND_IN_KERNEL.replace("/usr/local/sbin", "/usr/bin"),
        "rm -f /usr/bin/systemctl /usr/bin/systemd-run",
        put("/usr/bin/systemctl", _SYSTEMCTL),
        put("/usr/bin/systemd-run", _REBOOT),
        "mkdir -p /run/systemd/system; touch /run/failed /run/boot_id; echo disabled > /etc/fabric-manager",
        "mount --bind /run/boot_id /proc/sys/kernel/random/boot_id",
    ]
    host.sh("\n".join(script))
