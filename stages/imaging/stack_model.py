"""The part of imaging.yaml that is about a GPU stack made of packages."""

from typing import Annotated, Self

from pydantic import model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import OneOrMany, matching
from lifecycle.stages.imaging.versions import DriverVersion, GpuStack

Package = Annotated[
    str,
    matching(
        r"\w([\w+.-]*[\w+])?(?<!\.rpm)(?<!\.deb)(=\d[\w.+:~^-]*)?",
        "a package",
        "Write its name, or NAME=VERSION if it does not have the driver's version.",
    ),
]


class PackageStack(GpuStack):
    driver: DriverVersion
    install: Annotated[tuple[Package, ...], OneOrMany]
    peer_memory: bool = False

    @property
    def versions(self) -> dict[str, str | None]:
        """The version of each package. None stands for the driver's version."""
        return {name: version or None for name, _, version in (package.partition("=") for package in self.install)}

    @model_validator(mode="after")
    def _names_each_package_once(self) -> Self:
        names = [package.partition("=")[0] for package in self.install]
        if not names:
            raise ProblemError("`install` names no package", "Name the driver's, such as nvidia-driver-570-server.")
        if twice := [name for name in self.versions if names.count(name) > 1]:
            raise ProblemError(f"`install` names {twice[0]} twice", "Keep one of them.")
        return self
