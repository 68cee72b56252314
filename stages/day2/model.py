"""The model of day2.yaml."""

from typing import Annotated, Any

from pydantic import RootModel

from lifecycle.kinds.files.model import FileEntry, FilePath
from lifecycle.kinds.packages.kind import PackageEntry, PackageName
from lifecycle.kinds.services.kind import ServiceEntry, UnitName
from lifecycle.kinds.sysctl.kind import ParameterName, SysctlEntry
from lifecycle.site.fields import EmptyIsMapping, Model


class Section(Model):
    packages: Annotated[dict[PackageName, PackageEntry], EmptyIsMapping] = {}
    files: Annotated[dict[FilePath, FileEntry], EmptyIsMapping] = {}
    sysctl: Annotated[dict[ParameterName, SysctlEntry], EmptyIsMapping] = {}
    services: Annotated[dict[UnitName, ServiceEntry], EmptyIsMapping] = {}
    vars: Annotated[dict[str, Any], EmptyIsMapping] = {}


class Day2File(RootModel[dict[str, Section]]):
    """Sections by selector."""
