"""Builds the files of a recipe, and the entry for imaging.yaml that names them."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lifecycle.errors import LifecycleError
from lifecycle.host.programs import run, search_path
from lifecycle.site.diagnostics import Diagnostic, SiteError
from lifecycle.stages.imaging.build import manifest, media, outputs, signing, tree
from lifecycle.stages.imaging.build.contents import deploy_contents, root_contents
from lifecycle.stages.imaging.build.outputs import DEPLOY_MANIFEST, HOST_KEY, ISO, RootFiles
from lifecycle.stages.imaging.build.recipe import BuildInputs
from lifecycle.units import MIB

Part = Literal["root", "deploy"]
_PACKAGE_OF_PROGRAM: dict[Part, dict[str, str]] = {
    "root": {"mmdebstrap": "mmdebstrap", "zstd": "zstd", "mkfs.ext4": "e2fsprogs"},
    "deploy": {
        **{name: name for name in ("mmdebstrap", "zstd", "cpio", "xorriso")},
        "mformat": "mtools",
        "ssh-keygen": "openssh-client",
    },
}


@dataclass
class BuildResult:
    files: list[Path] = field(default_factory=list)
    entry: dict[str, Any] = field(default_factory=dict)
    """What to add to imaging.yaml."""
    size_mib: int | None = None
    warnings: list[str] = field(default_factory=list)


class Builder:
    def __init__(self, inputs: BuildInputs, site: Path, out: Path, progress: Callable[[str], None]) -> None:
        self._inputs, self._recipe = inputs, inputs.recipe
        self._site, self._out = site.resolve(), out.resolve()
        self._progress = progress
        self._root_files = RootFiles(self._recipe.name)
        self._result = BuildResult()

    def build(self, only: Part | None, *, force: bool) -> BuildResult:
        """Builds the root image, and the deploy ISO if there is none yet. `only` picks one of the two."""
        _check_host(self._parts(only, force))
        with outputs.work_folder(
            self._out, lambda: self._progress(f"Waiting for another build in {self._out}")
        ) as work:
            parts, names = self._parts(only, force), []  # Again, now that no other build can write.
            (made := work / "made").mkdir()
            if not os.path.lexists(self._out / ".gitignore"):
                (made / ".gitignore").write_text(outputs.IGNORED)
                names.append(".gitignore")
            if "root" in parts:
                names += self._make_root(work / "root", made)
            if "deploy" in parts:
                names += self._make_deploy(work / "deploy", made)
            self._result.files = outputs.publish(made, self._out, names)
        if (self._out / ISO).exists() and (self._out / f"{HOST_KEY}.pub").exists():
            deploy = {"file": self._site_path(ISO), "host_key": "file:" + self._site_path(f"{HOST_KEY}.pub")}
            self._result.entry = {"deploy": deploy} | self._result.entry
        return self._result

    def _parts(self, only: Part | None, force: bool) -> list[Part]:
        parts: list[Part] = [only] if only else ["root"] if (self._out / ISO).exists() else ["root", "deploy"]
        names = [name for part in parts for name in (self._root_files.all if part == "root" else (ISO,))]
        if not force and (taken := [name for name in names if os.path.lexists(self._out / name)]):
            other_way = "Give the image a new name, or add" if "root" in parts else "Add"
            raise LifecycleError(f"{self._out} already has {', '.join(taken)}. {other_way} --force to overwrite.")
        if "deploy" in parts and not self._inputs.authorized_keys:
            cause = "nobody could log in to the deploy image"
            remedy = "Add `login: {authorized_key: FILE}` with the site's public key, or build with --only root."
            raise SiteError([Diagnostic(self._inputs.source.place("login"), cause, remedy)])
        return parts

    def _make_root(self, work: Path, made: Path) -> tuple[str, ...]:
        recipe, files = self._recipe, self._root_files
        contents = root_contents(self._inputs)
        self._progress(f"Installing {recipe.distribution} {recipe.release} for {recipe.name} (a few minutes)")
        root = tree.install(contents, work, f"install {recipe.name}")
        tree.check(root)
        packages, kernel = manifest.read_manifest(root), manifest.kernel_of(root)
        stack = manifest.gpu_stack(packages)
        if stack.driver and not manifest.has_driver_module(root, kernel):
            warning = f"driver {stack.driver} has no module for kernel {kernel}. Are its headers among the packages?"
            self._result.warnings.append(warning)
        (made / files.manifest).write_text(manifest.manifest_text(packages))

        self._progress(f"Packing {files.image}")
        image = work / files.image.removesuffix(".zst")
        media.make_filesystem(root, image, recipe.free_mib)
        digest, self._result.size_mib = media.digest_of(image), image.stat().st_size // MIB
        media.compress(image, made / files.image)
        (made / files.digest).write_text(f"{digest}  {image.name}\n")
        entry = {"file": self._site_path(files.image), "sha256": digest}
        if self._inputs.signing_key:
            signing.sign(made / files.digest, self._inputs.signing_key)
            # The signature covers the checksum file, so the entry must refer to that.
            entry |= {"sha256": f"file:{self._site_path(files.digest)}", "signature": self._site_path(files.signature)}
        entry |= {"os": manifest.os_of(root), "kernel": kernel} | stack.model_dump(exclude_none=True)
        self._result.entry["images"] = {recipe.name: entry}
        shutil.rmtree(work)
        return files.all

    def _make_deploy(self, work: Path, made: Path) -> tuple[str, ...]:
        key, recipe = made / HOST_KEY, self._recipe
        if (self._out / HOST_KEY).exists():
            key.touch(mode=0o600)
            shutil.copyfile(self._out / HOST_KEY, key)
        else:
            if (self._out / f"{HOST_KEY}.pub").exists():
                self._result.warnings.append(f"{HOST_KEY} was gone, so the deploy image has a new host key")
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "deploy", "-f", key, purpose="make a host key")
        public = run("ssh-keygen", "-y", "-P", "", "-f", key, purpose=f"read {self._out / HOST_KEY}")
        key.with_suffix(".pub").write_text(public)

        contents = deploy_contents(self._inputs, key)
        self._progress(f"Installing {recipe.distribution} {recipe.release} for the deploy image (a few minutes)")
        root = tree.install(contents, work, "install the deploy image")
        tree.check(root)
        (made / DEPLOY_MANIFEST).write_text(manifest.manifest_text(manifest.read_manifest(root)))
        self._progress(f"Packing {ISO}")
        own_args = recipe.deploy.kernel_args
        media.make_iso(root, recipe.kernel_args if own_args is None else own_args, made / ISO)
        (made / ISO).chmod(0o600)  # It holds the private key.
        return HOST_KEY, f"{HOST_KEY}.pub", DEPLOY_MANIFEST, ISO

    def _site_path(self, name: str) -> str:
        """Returns the path of an output as the site's files would write it."""
        path = self._out / name
        return str(path.relative_to(self._site) if path.is_relative_to(self._site) else path)


def _check_host(parts: list[Part]) -> None:
    if os.geteuid() != 0:
        raise LifecycleError("building an image needs root")
    needed = {program: package for part in parts for program, package in _PACKAGE_OF_PROGRAM[part].items()}
    if missing := [program for program in needed if not shutil.which(program, path=search_path())]:
        packages = " ".join(sorted({needed[program] for program in missing}))
        raise LifecycleError(f"building this needs {', '.join(missing)}; run: apt-get install {packages}")
