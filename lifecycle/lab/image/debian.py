"""Downloads and installs Debian from the host's mirror. This is the slow part of building the image."""

from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host import apt
from lifecycle.host.programs import run

SUITE = "bookworm"
INSTALLED = (
    *("systemd", "systemd-sysv", "systemd-container", "dbus", "netbase", "openssh-server", "sudo"),
    *("python3", "python3-apt", "iproute2", "iputils-ping", "procps", "curl"),
    *("zstd", "fdisk", "mtools", "dosfstools", "e2fsprogs"),
    *("frr", "frr-pythontools", "nftables", "lldpd", "chrony", "dnsmasq-base"),
    *("munge", "slurmd", "slurmctld", "slurm-client"),
)
# These are not in the image, but on the gateway. That keeps the image small, and gives sites something to install.
OFFERED = ("numactl", "tree", "irqbalance", "slurmdbd", "mariadb-server")
DPKG_OPTIONS = (
    *(f"path-exclude=/usr/share/{folder}/*" for folder in ("doc", "man", "info", "locale")),
    "force-unsafe-io",
)
RECIPE = (SUITE, INSTALLED, OFFERED, DPKG_OPTIONS)

TARBALL = "rootfs.tar"
PACKAGES = "packages"

_DOWNLOAD_OFFERED = (
    'APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get install --yes --download-only '
    f'-o "Dir::Cache::Archives=$LAB_PACKAGES" {" ".join(OFFERED)}'
)


def bootstrap(destination: Path) -> None:
    """Writes the root filesystem as a tarball, and downloads the packages that the gateway offers."""
    packages = destination / PACKAGES
    (packages / "partial").mkdir(parents=True)
    run(
        *apt.MMDEBSTRAP,
        f"--include={','.join(INSTALLED)}",
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
        *(f"--aptopt={option}" for option in apt.transport_options()),
        f"--customize-hook={_DOWNLOAD_OFFERED}",
        *(SUITE, destination / TARBALL, f"deb {_mirror()} {SUITE} main"),
        # It works in the cache, because /tmp may be small or mounted nodev, and the cache removes a failed build.
        environment={"LAB_PACKAGES": str(packages), "TMPDIR": str(destination)},
        purpose="build the lab's Debian root filesystem",
    )


def _mirror() -> str:
    mirrors = apt.mirrors("Debian", "Debian")
    if not mirrors:
        raise LifecycleError(
            "The lab takes its packages from the host's Debian mirror, and apt knows of none. "
            "Run `apt-get update`; the host's apt sources must include a Debian archive."
        )
    return mirrors[0]
