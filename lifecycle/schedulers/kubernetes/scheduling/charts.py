"""Renders Helm charts. helm never talks to the cluster, and keeps no release there."""

import base64
import json
import os
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.conda import install_from_conda, installed_from_conda
from lifecycle.host.programs import ProgramError, run_program
from lifecycle.paths import memory_dir
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.hooks import events_of, hooks_to_apply, is_part_of_release
from lifecycle.schedulers.kubernetes.scheduling.manifests import objects_in
from lifecycle.schedulers.kubernetes.scheduling.model import Chart
from lifecycle.schedulers.kubernetes.scheduling.objects import address_of
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import is_reference
from lifecycle.site.references import References
from lifecycle.site.secret_parts import values_of

_TIMEOUT_SECONDS = 120
_ESCAPED_BY_GO = {ord(character): f"\\u{ord(character):04x}" for character in "&<>"}


def find_helm() -> str | None:
    """Returns the path of helm, if it is on PATH or we have installed it."""
    prefix = installed_from_conda("helm")
    return shutil.which("helm") or (str(prefix / "bin/helm") if prefix else None)


def can_render(chart: Chart, references: References) -> bool:
    """Returns whether the chart can be rendered now. Offline, helm is not installed and no secret is read."""
    return not references.offline or (find_helm() is not None and not any(map(is_reference, chart.values)))


def secrets_of(chart: Chart, references: References) -> frozenset[str]:
    """Returns the chart's values from secret references, also as `quote`, `toJson` and `b64enc` write them."""
    values = {value for source in filter(is_reference, chart.values) for value in values_of(references.text(source))}
    quoted = {json.dumps(value, ensure_ascii=False)[1:-1] for value in values}
    as_json = {text.translate(_ESCAPED_BY_GO) for text in quoted}
    return frozenset({*values, *quoted, *as_json, *(base64.b64encode(value.encode()).decode() for value in values)})


def render(release: str, chart: Chart, references: References) -> list[Object]:
    """Returns the chart's objects, or none if it cannot be rendered offline. Raises ProblemError."""
    if "://" in chart.chart or not references.path(chart.chart).exists():
        raise ProblemError(
            f"there is no chart at {chart.chart}",
            "Give the path of a folder or an archive in the site; `helm pull` fetches one.",
        )
    references.files_under(chart.chart)
    values = [
        references.data(source) if is_reference(source) else references.read_file(source) for source in chart.values
    ]
    for secret in secrets_of(chart, references):
        references.add_secret(secret)
    if not can_render(chart, references):
        return []
    with tempfile.TemporaryDirectory(dir=memory_dir()) as folder:
        argv = [install_helm(), "template", "--include-crds", f"--namespace={chart.namespace}"]
        argv += [f"--kube-version={chart.kube_version}"] if chart.kube_version else []
        for number, content in enumerate(values):
            Path(folder, f"values-{number + 1}").write_bytes(content)
            argv.append(f"--values=values-{number + 1}")
        read = cache(partial(objects_in, origin=f"helm's output for {release}", is_chart=True))

        def rendered(*flags: str) -> list[Object]:
            return read(_output([*argv, *flags, "--", release, str(references.path(chart.chart))], folder, references))

        first, again = rendered(), rendered()
        # Only helm knows what is a hook, since it ignores the annotation in the chart's `crds` folder.
        objects = rendered("--no-hooks") if any(map(events_of, first)) else first
    hooks = [manifest for manifest in first if is_part_of_release(manifest) and manifest not in objects]
    objects = [*objects, *hooks_to_apply(hooks, chart.hooks)]
    if unstable := next((manifest for manifest in objects if manifest not in again), None):
        raise ProblemError(
            f"the chart renders {address_of(unstable)[1]} differently each time, so it could never be in sync",
            "Give it fixed values in place of the passwords, certificates or times that it makes up.",
        )
    return objects


def install_helm() -> str:
    """Returns the path of helm, and installs it first if it is missing. Raises ProblemError."""
    try:
        return find_helm() or str(install_from_conda("helm", ["kubernetes-helm >=3,<5"]) / "bin/helm")
    except LifecycleError as error:
        raise ProblemError(str(error), "Put `helm` on PATH.") from None


def _output(argv: list[str], folder: str, references: References) -> bytes:
    # The user's helm plugins and clusters must not affect the result.
    environment = {"HOME": folder, "KUBECONFIG": os.devnull, "PATH": os.environ.get("PATH", os.defpath)}
    try:
        done = run_program(argv, cwd=folder, env=environment, timeout=_TIMEOUT_SECONDS, check=False)
    except ProgramError as error:
        raise ProblemError(str(error), "Try `helm template` on the chart.") from None
    if done.status:
        errors = " ".join(references.redact(done.stderr_text).partition("Use --debug")[0].split())
        raise ProblemError(f"helm: {errors[-500:]}", "Fix the chart or its values.")
    return done.stdout
