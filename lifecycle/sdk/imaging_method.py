"""Imaging methods: the ways in which a blank or dead server is brought up in the deploy image.

A package publishes an `ImagingMethod` in the entry point group `lifecycle.imaging_methods`, and a site lists it under
`methods` in imaging.yaml. Each node gets the first listed method that can boot it.

A method only boots. The imaging stage does the rest, in the same way for all methods: it serves files over HTTP,
staggers the power-ons, waits for the deploy image's SSH host key, proves that the server which answers is the one
behind the node's BMC, writes the disk, and sets the server to boot from it. After a failure it powers the node off.

For the nodes of one wave, the stage calls a `Booter` in this order:

    why_unusable()
    check(nodes)
    with running(nodes, urls):
        boot(some of the nodes), until each has had its turn
        (the stage waits for the nodes, proves their identity, and writes their disks)
    clean_up(nodes)

`plan` and `doctor` make only the first two calls. In a site with zones, the calls that write are made by each zone's
worker, for its own nodes.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.plugins import Plugins
from lifecycle.site.fields import Model


class NoSettings(Model):
    """The settings of a method that has none."""


@dataclass(frozen=True)
class BootConfig:
    """What imaging.yaml says that concerns a method."""

    settings: Any
    """The method's entry under `methods`, as an instance of its `settings_model`."""
    deploy_file: str | None = None
    """`deploy.file`: the deploy ISO, as a path relative to the site."""
    deploy_url: str | None = None
    """`deploy.url`: where another server offers the deploy ISO."""


@dataclass(frozen=True)
class BootSupport:
    """Whether a method can boot one node."""

    can_boot: bool
    detail: str
    """What was found, as a clause about the node, such as "its BMC has no virtual media"."""
    remedy: str = ""
    """A sentence for `doctor` that says what would let this method boot the node."""


class Booter(ABC):
    """Boots nodes into the deploy image, for one command. Making one must not reach any device.

    Every method that takes nodes answers for each of them. A missing answer counts as a failure. Raising TargetError
    or ProgramError fails all the nodes of the call.
    """

    def why_unusable(self) -> str | None:
        """Returns why no node at all can be booted, such as a missing program or setting. Changes nothing."""
        return None

    @abstractmethod
    def check(self, nodes: Collection[str]) -> Mapping[str, BootSupport | TargetError]:
        """Returns whether each node can be booted. Changes nothing, and the site may have no state yet.

        If that cannot be found out, the answer is a TargetError, and the node is not passed on to the next method.
        """

    def running(self, nodes: Collection[str], urls: Mapping[str, str]) -> contextlib.AbstractContextManager[object]:
        """Returns a context that keeps up what the nodes need to boot, such as a DHCP server.

        It must answer only `nodes`, since any other server that boots the deploy image drops its work. `urls` has
        the URL of each of the method's `files`. They are unguessable, and must not be logged. The context is left when
        the disks are written, and also on an error or Ctrl-C. It must then stop all that it has started.
        """
        return contextlib.nullcontext()

    @abstractmethod
    def boot(self, nodes: Collection[str]) -> Mapping[str, TargetError | None]:
        """Starts the nodes so that they boot the deploy image once. Returns None for each one that was started.

        The nodes were off when the stage last looked. It does not wait for them to come up.
        """

    def clean_up(self, nodes: Collection[str]) -> Mapping[str, TargetError | None]:
        """Removes what `boot` has left behind for the nodes. Returns None for each one that is clean.

        It is called after success and after failure, and an error fails the node. An interrupted command does not call
        it, so it also gets the nodes that were found in the deploy image, which it may never have booted. It must leave
        the power and the boot override alone: the stage sets those, and ejects a virtual CD.
        """
        return dict.fromkeys(nodes)


@dataclass(frozen=True)
class ImagingMethod:
    """What a package publishes. `validate` imports its module, so import device libraries inside functions."""

    title: str
    """The name of its check in `doctor`, such as "virtual media"."""
    booter: Callable[[Environment, BootConfig], Booter]
    settings_model: type[Model] = NoSettings
    """The model of its entry under `methods`. Errors are reported at their line. Its validators get the site as their
    context, and raise ProblemError."""
    files: Callable[[BootConfig], Sequence[str]] = lambda config: ()
    """Returns the site's files that the stage must serve over HTTP while nodes boot. Works offline."""


IMAGING_METHODS = Plugins("lifecycle.imaging_methods", ImagingMethod)
