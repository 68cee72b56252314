"""Starts, stops and logs in to a site's lab."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.locking import locked
from lifecycle.lab import access, from_site, launcher
from lifecycle.lab.image.cache import cached_image
from lifecycle.lab.layout import LabFolder
from lifecycle.lab.requirements import HOST_PACKAGES, unavailable_reason
from lifecycle.lab.spec import LabSpec
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.site import Site

__all__ = ["HOST_PACKAGES", "down", "is_up", "ssh_command", "unavailable_reason", "up"]


def up(site: Site, progress: Callable[[str], None]) -> None:
    """Starts the site's lab in the background, and returns once its gateway, switches and BMCs answer."""
    if reason := unavailable_reason():
        raise LifecycleError(f"Cannot start a lab here: {reason}")
    folder = LabFolder.of_site(site.root)
    try:
        with locked(site.root, lambda: progress("Waiting for another lab command on this site")):
            if launcher.is_running(folder):
                progress("The lab is already up")
            else:
                _start(site, folder, progress)
    except OSError as error:
        raise LifecycleError(f"Could not start the lab: {error}") from None
    except ProblemError as problem:
        raise LifecycleError(f"Could not start the lab: {problem.cause}. {problem.suggestion}") from None


def down(site_root: Path) -> bool:
    """Removes the site's lab, or what is left of one. Returns False if there was nothing to remove."""
    folder = LabFolder.of_site(site_root)
    try:
        if not site_root.is_dir():
            return launcher.remove(folder)
        with locked(site_root):
            return launcher.remove(folder)
    except OSError as error:
        raise LifecycleError(f"Could not remove the lab: {error}") from None


def is_up(site_root: Path) -> bool:
    return launcher.is_running(LabFolder.of_site(site_root))


def ssh_command(site: Site, name: str, command: Sequence[str]) -> list[str]:
    """Returns the `ssh` command line for a lab machine. As always with ssh, the remote shell parses `command`."""
    folder = launcher.running_lab(site.root)
    spec = LabSpec.read(folder.spec)
    addresses = {device.name: device.address for device in spec.devices}
    if name not in addresses:
        raise LifecycleError(f"The lab has no machine {name!r}. {suggest(name, addresses)}")
    return access.ssh_argv(folder, name if name == spec.gateway.name else addresses[name], command)


def _start(site: Site, folder: LabFolder, progress: Callable[[str], None]) -> None:
    from_site.check(site)
    overlay = access.overlay_path(folder)
    if overlay.exists() and not access.has_lab_overlay(folder):
        raise LifecycleError(f"The lab needs to write {overlay}, and that file is not the lab's. Move it aside.")
    if launcher.remove(folder):
        progress("Removed the remains of an earlier lab")
    try:
        # The folder comes first, because the site may refer to the BMC password in it.
        launcher.create_folder(folder)
        spec = from_site.describe(site)
        hardware = {name: from_site.hardware_of(site, name) for name in site.nodes}
        image = cached_image(progress, with_kubernetes=bool(spec.kubernetes_controller))
        progress(f"Starting the lab (nodes: {len(spec.nodes)}, switches: {len(spec.switches)})")
        if spec.switches:
            progress("Its switches are FRR, which has no PFC or ECN: nothing in the lab is lossless")
        launcher.start(folder, spec, hardware, image)
    except BaseException:
        launcher.remove(folder)
        raise
