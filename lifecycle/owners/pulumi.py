"""What Pulumi's users need before its slow SDK is imported: its command, the site's backend, and a `Change`."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from lifecycle.access.relay import write_watchdog_launcher
from lifecycle.errors import LifecycleError
from lifecycle.host.conda import install_from_conda, installed_from_conda
from lifecycle.paths import private_dir
from lifecycle.sdk.document import Address
from lifecycle.sdk.environment import Environment, StateFolder
from lifecycle.sdk.properties import Properties
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import is_reference

OLDEST = (3, 125)
_PACKAGE = f"pulumi-core >={OLDEST[0]}.{OLDEST[1]},<{OLDEST[0] + 1}"


@dataclass(frozen=True)
class Change:
    """A resource that an update is about."""

    address: Address
    wanted: Properties | None
    """None if it must not exist."""
    found: Properties | None
    write: Callable[[Properties | None], None]
    """Gives the resource the properties that Pulumi hands over, or deletes it for None."""
    makes_room: bool = False
    """Whether it is a removal that must come before all other changes."""


def find_pulumi() -> str | None:
    """Returns the `pulumi` on PATH, or else the one in our cache, if there is one."""
    prefix = installed_from_conda("pulumi")
    return shutil.which("pulumi") or (str(prefix / "bin/pulumi") if prefix else None)


def install_pulumi(env: Environment) -> str:
    """Returns what `find_pulumi` does, after installing conda-forge's into our cache if there is none."""
    if found := find_pulumi():
        return found
    try:
        prefix = install_from_conda("pulumi", [_PACKAGE], env.events.activity("pulumi", ["controller"], "install"))
    except LifecycleError as error:
        raise LifecycleError(f"{error}; put `pulumi` on PATH") from None
    return str(prefix / "bin/pulumi")


def update_topic(stage: str) -> str:
    """Returns the topic of the notes that mark, by stack, an update that has begun and not ended."""
    return f"pulumi update of {stage}"


@dataclass(frozen=True)
class PulumiSetup:
    """What it takes to run Pulumi for a site."""

    root: Path
    """A scratch folder. Pulumi's SDK looks for the command in its `bin`."""
    variables: dict[str, str] = field(repr=False)
    state: StateFolder | None
    """None if the site names a backend of its own."""

    def save_state(self) -> None:
        """Stores the stacks in the site's state. Call it after every update, also one that failed."""
        if self.state:
            self.state.save()


def set_up_pulumi(env: Environment, scratch: Path, variables: Mapping[str, str]) -> PulumiSetup:
    """Prepares `scratch` for running Pulumi. `variables` are added to its environment, and must name a relay."""
    bin_dir = env.site.state_dir / "bin"
    # Under the watchdog, Pulumi dies with the relay, and Ctrl-C does not reach it.
    launcher = write_watchdog_launcher(bin_dir / "pulumi-tethered", str(Path(install_pulumi(env)).resolve()))
    (private_dir(scratch / "bin") / "pulumi").symlink_to(launcher)
    state = None if env.site.state.pulumi.backend else env.pulumi_state(scratch)
    settings = {
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PATH": os.pathsep.join((str(bin_dir), os.environ.get("PATH", os.defpath))),
    }
    return PulumiSetup(scratch, {**settings, **_backend_variables(env, state), **variables}, state)


def _backend_variables(env: Environment, state: StateFolder | None) -> dict[str, str]:
    settings, references = env.site.state.pulumi, env.references
    backend = str(state.folder) if state else str(settings.backend)
    try:
        if is_reference(backend):
            backend = references.text(backend)
        passphrase = references.text(settings.passphrase) if settings.passphrase else None
    except ProblemError as error:
        raise LifecycleError(f"state > pulumi: {error.cause}. {error.suggestion}") from None
    if "://" not in backend:
        folder = references.path(backend)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # One that exists keeps its mode: it may be a team's.
        backend = f"file://{quote(str(folder))}"
    return {
        "PULUMI_BACKEND_URL": backend,
        "PULUMI_CONFIG_PASSPHRASE": passphrase or env.derive_secret("pulumi passphrase").hex(),
    }
