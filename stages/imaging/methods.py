"""The built-in imaging methods: Redfish virtual media, and booting by hand."""

import contextlib
from collections.abc import Collection, Iterator, Mapping

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.imaging_method import BootConfig, Booter, BootSupport, ImagingMethod

_HAS_DRIVE = BootSupport(True, "its BMC has a virtual CD drive")
_LACKS_DRIVE = BootSupport(False, "its BMC has no virtual media", "Some BMCs need a licence for virtual media.")
_ONLY_BY_HAND = "`methods` has `manual`"


class VirtualMediaBooter(Booter):
    """Inserts the deploy ISO into the BMC's virtual CD drive, and boots from it once."""

    def __init__(self, env: Environment, config: BootConfig) -> None:
        self._bmcs, self._config = env.connections.bmcs, config
        self._url = config.deploy_url or ""

    def why_unusable(self) -> str | None:
        return None if self._config.deploy_url or self._config.deploy_file else "`deploy` has no `file` or `url`"

    def check(self, nodes: Collection[str]) -> Mapping[str, BootSupport | TargetError]:
        from lifecycle.stages.imaging.slots.power import has_virtual_media

        return self._bmcs.each(nodes, lambda _, redfish: _HAS_DRIVE if has_virtual_media(redfish) else _LACKS_DRIVE)

    @contextlib.contextmanager
    def running(self, nodes: Collection[str], urls: Mapping[str, str]) -> Iterator[None]:
        if self._config.deploy_file:
            self._url = urls[self._config.deploy_file]
        yield

    def boot(self, nodes: Collection[str]) -> Mapping[str, TargetError | None]:
        from lifecycle.stages.imaging.slots.power import boot_deploy_image

        return self._bmcs.each(nodes, lambda _, redfish: boot_deploy_image(redfish, self._url))


class ManualBooter(Booter):
    """Boots nothing. A person starts the deploy image, and the stage then finds the node running it."""

    def why_unusable(self) -> str:
        return _ONLY_BY_HAND

    def check(self, nodes: Collection[str]) -> Mapping[str, BootSupport | TargetError]:
        return dict.fromkeys(nodes, BootSupport(False, _ONLY_BY_HAND))

    def boot(self, nodes: Collection[str]) -> Mapping[str, TargetError | None]:
        return dict.fromkeys(nodes, TargetError(_ONLY_BY_HAND))


VIRTUAL_MEDIA = ImagingMethod(
    "virtual media", VirtualMediaBooter, files=lambda config: [config.deploy_file] if config.deploy_file else []
)
MANUAL = ImagingMethod("manual boot", lambda env, config: ManualBooter())
