"""All kinds, by name."""

from lifecycle.kinds.files.kind import Files
from lifecycle.kinds.kind import Kind
from lifecycle.kinds.packages.kind import Packages
from lifecycle.kinds.services.kind import Services
from lifecycle.kinds.sysctl.kind import Sysctl

KINDS: dict[str, Kind] = {kind.name: kind for kind in (Packages(), Files(), Sysctl(), Services())}
