"""What the bootstrap stage and the schedulers that it installs have in common."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.packages.kind import package_resource
from lifecycle.kinds.services.kind import service_resource
from lifecycle.sdk.document import Address, Document, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.owner import Outcomes
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.site.diagnostics import Place

BOOTSTRAP = "bootstrap"
HEADER = "# Written by lifecycle from bootstrap.yaml.\n"
Leaves = Mapping[str, Mapping[int | None, str]]
"""For each node, the leaf switch of each of its rails, in the order of the rails."""
Converge = Callable[[Work], Outcomes]


class BootstrapHooks:
    """What a scheduler adds to the reading and writing of its nodes' files, packages and services."""

    def __init__(self, env: Environment) -> None:
        self._env = env

    def amend_observations(self, work: Work, observations: dict[str, Observation]) -> None:
        """Corrects, in place, what was read for `work`."""

    def amend_snapshots(self, work: Work, snapshots: dict[str, Snapshot]) -> None:
        """Corrects, in place, the snapshots for `work`, and adds the reasons to refuse it."""

    def removes_in_use(self, snapshots: Work) -> dict[str, dict[Address, str]]:
        """Returns the work that restoring the snapshots would lose."""
        return {}

    def ordered_batches(self, work: Work) -> list[Work]:
        """Splits `work` into parts that must be written one after another."""
        return [work]

    def converge(self, work: Work, *, write: Converge, check: bool) -> Outcomes:
        """Prepares `work`, and passes it to `write`. With `check`, it must change nothing."""
        return write(work)


def config_file(path: str, text: str, **options: Any) -> Document:
    """Returns a file that everybody may read."""
    return {("files", path): file_resource(path, text.encode(), mode="0644", **options)}


def daemon(name: str) -> Document:
    """Returns the package and the service with this name."""
    return {("packages", name): package_resource(name), ("services", name): service_resource(name)}


def guarded(document: Document) -> Document:
    """Marks the resources, so that one which exists already is replaced only with the user's consent."""
    return {address: replace(resource, guarded=True) for address, resource in document.items()}


def placed(document: Document, place: Place) -> Document:
    """Gives the resources the line of the site that declares them."""
    return {address: replace(resource, place=place) for address, resource in document.items()}
