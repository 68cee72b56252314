"""Provides the programs of Kubernetes and etcd, as conda-forge builds them."""

from pathlib import Path

from lifecycle.host.conda import install_from_conda

VERSION = "1.34.3"
_SPECS = (*(f"kubernetes-{part} =={VERSION}" for part in ("server", "node", "client")), "etcd")


def kubernetes_programs() -> Path:
    """Returns the folder with the programs. The first call downloads them."""
    return install_from_conda(f"kubernetes-{VERSION}", _SPECS) / "bin"
