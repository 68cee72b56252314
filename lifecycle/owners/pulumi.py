"""Drives the Pulumi engine through its Automation API, with a provider plugin of ours."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lifecycle.access.relay import relay, write_launcher, write_tethered
from lifecycle.errors import LifecycleError
from lifecycle.host.conda import install_from_conda, installed_from_conda
from lifecycle.owners.pulumi_desk import ABSENT, DESK_VARIABLE, Desk
from lifecycle.owners.pulumi_desk import Item as Item
from lifecycle.paths import private_dir
from lifecycle.sdk.environment import Environment, StateFolder
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import is_reference

OLDEST = (3, 125)
RESOURCE_TYPE = "lifecycle:index:Resource"
_PACKAGE = f"pulumi-core >={OLDEST[0]}.{OLDEST[1]},<{OLDEST[0] + 1}"


def find_pulumi() -> str | None:
    prefix = installed_from_conda("pulumi")
    return shutil.which("pulumi") or (str(prefix / "bin/pulumi") if prefix else None)


def install_pulumi(env: Environment) -> str:
    """The `pulumi` on PATH, or else conda-forge's, installed into our cache."""
    if found := find_pulumi():
        return found
    try:
        prefix = install_from_conda("pulumi", [_PACKAGE], env.events.activity("pulumi", ["controller"], "install"))
    except LifecycleError as error:
        raise LifecycleError(f"{error}; put `pulumi` on PATH") from None
    return str(prefix / "bin/pulumi")


@contextlib.contextmanager
def open_stack(env: Environment, stage: str, target: str, items: Sequence[Item]) -> Iterator["Stack"]:
    """`items` are in the order in which they are to be changed."""
    desk = Desk(items)
    with (
        tempfile.TemporaryDirectory(dir=env.connections.scratch, prefix="p") as folder,
        desk.open_at(Path(folder, "desk")),
        # It serves no target. Pulumi is tethered to it.
        relay(env.connections.ssh, Path(folder), frozenset()) as environment,
        _pulumi_errors(desk),
    ):
        yield Stack(env, stage, target, desk, Path(folder), environment | {DESK_VARIABLE: f"{folder}/desk"})


class Stack:
    """Resources that an update is not about stay declared as they were, and are not read.

    Pulumi's own --target cannot do this, because with a refresh it refuses resources that are yet to be created.
    """

    def __init__(
        self, env: Environment, stage: str, target: str, desk: Desk, scratch: Path, environment: Mapping[str, str]
    ) -> None:
        from pulumi import automation

        self._env, self._desk, self._target, self._topic = env, desk, target, f"pulumi update of {stage}"
        self._declared: dict[str, str] = {}
        self._checkpoint = _checkpoint(env, scratch)
        bin_dir = env.site.state_dir / "bin"
        write_launcher(bin_dir / "pulumi-resource-lifecycle", "-P", "-m", "lifecycle.owners.pulumi_provider")
        # The SDK looks for the program in ROOT/bin. Tethered, it dies with us, and Ctrl-C does not reach it.
        tethered = write_tethered(bin_dir / "pulumi-tethered", str(Path(install_pulumi(env)).resolve()))
        (private_dir(scratch / "bin") / "pulumi").symlink_to(tethered)
        settings = {
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PATH": os.pathsep.join((str(bin_dir), os.environ.get("PATH", os.defpath))),
        }
        # Sites may share a backend.
        project, name = f"lifecycle-{env.site.name[:60]}-{stage}", target[:100]
        provider = env.site.state.pulumi.secrets_provider
        options = automation.LocalWorkspaceOptions(
            work_dir=str(scratch),
            pulumi_home=str(scratch / "home"),
            env_vars={**settings, **_backend_variables(env, self._checkpoint), **environment},
            project_settings=automation.ProjectSettings(project, "python"),
            secrets_provider=provider,
            stack_settings={name: automation.StackSettings(secrets_provider=provider)} if provider else None,
            pulumi_command=automation.PulumiCommand(root=str(scratch)),
        )
        self._stack = automation.create_or_select_stack(name, project, self._program, opts=options)
        # After an update the SDK fetches these with three more commands, which take as long as the update itself.
        vars(self._stack).update(outputs=dict, info=lambda *_: "not fetched")

    def up(self) -> list[str]:
        """Returns the names of the resources that it changed.

        A removal is an update to nothing. That gives it a place in the order, and takes in what an interrupted update
        created or what was never in the stack. A second update then deletes it from the stack.
        """
        desk, tracked = self._desk, self._recover()
        needless = {name for name, spec in desk.wanted.items() if spec == ABSENT == desk.found[name]} - tracked.keys()
        self._env.set_notes(self._topic, {self._target: "under way"})
        self._declare(tracked, {name: spec for name, spec in desk.wanted.items() if name not in needless})
        self._update(refresh=True)
        if gone := {name for name in desk.wanted.keys() - needless if desk.wanted[name] == ABSENT}:
            self._declared = {name: spec for name, spec in self._declared.items() if name not in gone}
            self._update(refresh=False)
        self._env.set_notes(self._topic, {self._target: None})
        return desk.changed

    def preview(self) -> list[str]:
        """What an update would do to those of the resources that are in the stack."""
        desk, tracked = self._desk, _tracked(self._stack.export_stack())
        desk.is_read_only = True
        if not (known := {name: spec for name, spec in desk.wanted.items() if name in tracked}):
            return []
        self._declare(tracked, known)
        summary = self._stack.preview(refresh=True).change_summary
        counts = {str(getattr(operation, "value", operation)): count for operation, count in summary.items()}
        return [f"{count} by {operation}" for operation, count in counts.items() if count and operation != "same"]

    def _update(self, *, refresh: bool) -> None:
        try:
            self._stack.up(refresh=refresh, parallel=1)
        finally:
            if self._checkpoint:
                self._checkpoint.save()

    def _declare(self, tracked: Mapping[str, str], specs: Mapping[str, str]) -> None:
        self._declared = {**{name: spec for name, spec in tracked.items() if name not in specs}, **specs}

    def _program(self) -> None:
        import pulumi

        previous: list[pulumi.Resource] = []
        for name, spec in self._declared.items():
            is_ordered = name in self._desk.wanted
            options = pulumi.ResourceOptions(depends_on=previous if is_ordered else None)
            resource = pulumi.CustomResource(RESOURCE_TYPE, name, {"spec": spec}, options)
            previous = [resource] if is_ordered else previous

    def _recover(self) -> dict[str, str]:
        """Clears what a killed update left. On a shared backend, a lock that is not of our making may be a live one."""
        from pulumi.automation import errors

        if self._target in self._env.notes(self._topic):
            with contextlib.suppress(errors.CommandError):  # Pulumi Cloud objects if there is nothing to cancel.
                self._stack.cancel()
        state = self._stack.export_stack()
        if isinstance(state.deployment, dict) and state.deployment.pop("pending_operations", None):
            self._stack.import_stack(state)
        return _tracked(state)


def _tracked(state: Any) -> dict[str, str]:
    """By their outputs, which say what was last seen: the inputs of a failed update must not be tried again."""
    resources = (state.deployment or {}).get("resources") or ()
    return {each["id"]: each["outputs"]["spec"] for each in resources if each["type"] == RESOURCE_TYPE}


def _checkpoint(env: Environment, scratch: Path) -> StateFolder | None:
    return None if env.site.state.pulumi.backend else env.pulumi_state(scratch)


def _backend_variables(env: Environment, checkpoint: StateFolder | None) -> dict[str, str]:
    settings, references = env.site.state.pulumi, env.references
    try:
        backend = (
            references.text(settings.backend) if is_reference(settings.backend or "") and settings.backend else None
        )
        passphrase = references.text(settings.passphrase) if settings.passphrase else None
    except ProblemError as error:
        raise LifecycleError(f"state > pulumi: {error.cause}. {error.suggestion}") from None
    backend = backend or settings.backend or str(checkpoint and checkpoint.folder)
    if "://" not in backend:
        backend = f"file://{quote(str(_folder(references.path(backend))))}"
    return {
        "PULUMI_BACKEND_URL": backend,
        "PULUMI_CONFIG_PASSPHRASE": passphrase or env.derive_secret("pulumi passphrase").hex(),
    }


def _folder(path: Path) -> Path:
    """One that exists keeps its mode: it may be a team's."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


@contextlib.contextmanager
def _pulumi_errors(desk: Desk) -> Iterator[None]:
    from pulumi.automation import errors

    try:
        yield
    except (errors.CommandError, errors.InvalidVersionError, OSError) as error:
        if desk.failure:
            raise LifecycleError(desk.failure) from None
        causes = dict.fromkeys(
            re.findall(r"(?m)^\s*(?:stderr: )?error: (?!update failed|preview failed)(.+)", str(error))
        )
        raise LifecycleError(f"pulumi: {'; '.join(causes) or ' '.join(str(error).split())[-500:]}") from None


@contextlib.contextmanager
def pulumi_environment(env: Environment, scratch: Path, *, is_changing: bool) -> Iterator[dict[str, str]]:
    """For a site's own program. The tethered `pulumi` is in `scratch`/bin."""
    bin_dir = env.site.state_dir / "bin"
    tethered = write_tethered(bin_dir / "pulumi-tethered", str(Path(install_pulumi(env)).resolve()))
    (private_dir(scratch / "bin") / "pulumi").symlink_to(tethered)
    checkpoint = _checkpoint(env, scratch)
    try:
        yield _backend_variables(env, checkpoint) | {
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PATH": os.pathsep.join((str(bin_dir), os.environ.get("PATH", os.defpath))),
        }
    finally:
        if checkpoint and is_changing:
            checkpoint.save()
