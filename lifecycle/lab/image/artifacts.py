"""Builds what the gateway serves: the node image and a flat apt repository."""

import hashlib
import os
import shutil
from email.utils import formatdate
from pathlib import Path

from lifecycle.host.programs import run
from lifecycle.units import MIB

NODE_IMAGE = "node-v1.ext4.zst"
NODE_IMAGE_DIGEST = "node-v1.sha256"

_BLOCK = 4096
_FREE_MIB = 120
_METADATA_MIB = 16
_SPARE_INODES = 10_000
RECIPE = (NODE_IMAGE, _FREE_MIB, _METADATA_MIB, _SPARE_INODES)


def make_node_image(root: Path, destination: Path) -> None:
    """Writes a compressed ext4 image of `root`, and the digest of the uncompressed image."""
    sizes = [os.lstat(Path(folder, name)).st_size for folder, dirs, files in os.walk(root) for name in dirs + files]
    used_mib = sum(-(-size // _BLOCK) for size in sizes) * _BLOCK // MIB
    image = destination / "node.ext4"
    run(
        *("mkfs.ext4", "-q", "-b", str(_BLOCK), "-m", "0", "-J", "size=8", "-N", str(len(sizes) + _SPARE_INODES)),
        *("-d", root, image, f"{used_mib + _METADATA_MIB + _FREE_MIB}M"),
        purpose="make the node image",
    )
    with image.open("rb") as content:
        (destination / NODE_IMAGE_DIGEST).write_text(hashlib.file_digest(content, "sha256").hexdigest() + "\n")
    run("zstd", "-q", "-T0", "--rm", image, "-o", destination / NODE_IMAGE, purpose="compress the node image")


def make_apt_repository(packages: Path, destination: Path) -> None:
    """Writes an unsigned flat repository of the .deb files in `packages`."""
    destination.mkdir()
    stanzas = []
    for package in sorted(packages.glob("*.deb")):
        # apt writes a version's epoch as "%3a", which would be decoded on its way through a URL.
        name = package.name.replace("%", "_")
        shutil.copyfile(package, destination / name)
        control = run("dpkg-deb", "--field", package, purpose=f"read {package.name}").rstrip("\n")
        content = package.read_bytes()
        digest = hashlib.sha256(content).hexdigest()
        stanzas.append(f"{control}\nFilename: ./{name}\nSize: {len(content)}\nSHA256: {digest}\n")
    index = "\n".join(stanzas).encode()
    (destination / "Packages").write_bytes(index)
    (destination / "Release").write_text(
        f"Date: {formatdate(usegmt=True)}\nSHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
    )
