"""Renders Helm charts. helm never talks to the cluster, and keeps no release there."""

import os
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.conda import install_from_conda, installed_from_conda
from lifecycle.paths import memory_dir
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.hooks import events_of, hooks_to_apply, is_part_of_release
from lifecycle.schedulers.kubernetes.scheduling.manifests import objects_in
from lifecycle.schedulers.kubernetes.scheduling.model import Chart
from lifecycle.schedulers.kubernetes.scheduling.objects import address_of
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import is_reference
from lifecycle.site.references import References

_LONGEST_SECONDS = 120


def find_helm() -> str | None:
    prefix = installed_from_conda("helm")
    return shutil.which("helm") or (str(prefix / "bin/helm") if prefix else None)


def can_render(chart: Chart, references: References) -> bool:
    """Offline nothing is installed, and no secret is read."""
    return not references.offline or (find_helm() is not None and not any(map(is_reference, chart.values)))


def render(release: str, chart: Chart, references: References) -> list[Object]:
    if "://" in chart.chart or not references.path(chart.chart).exists():
        raise ProblemError(
            f"there is no chart at {chart.chart}",
            "Give the path of a folder or an archive in the site; `helm pull` fetches one.",
        )
    references.files_under(chart.chart)
    values = [references.data(each) if is_reference(each) else references.read_file(each) for each in chart.values]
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
        # Only helm can tell a hook: to it, the annotation means nothing in the chart's `crds` folder.
        objects = rendered("--no-hooks") if any(map(events_of, first)) else first
    hooks = [each for each in first if is_part_of_release(each) and each not in objects]
    objects = [*objects, *hooks_to_apply(hooks, chart.hooks)]
    if unsteady := next((each for each in objects if each not in again), None):
        raise ProblemError(
            f"the chart renders {address_of(unsteady)[1]} differently each time, so it could never be in sync",
            "Give it fixed values in place of the passwords, certificates or times that it makes up.",
        )
    return objects


def install_helm() -> str:
    try:
        return find_helm() or str(install_from_conda("helm", ["kubernetes-helm >=3,<5"]) / "bin/helm")
    except LifecycleError as error:
        raise ProblemError(str(error), "Put `helm` on PATH.") from None


def _output(argv: list[str], folder: str, references: References) -> bytes:
    # None of the user's plugins or clusters may have a say in it.
    environment = {"HOME": folder, "KUBECONFIG": os.devnull, "PATH": os.environ.get("PATH", os.defpath)}
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, cwd=folder, env=environment, timeout=_LONGEST_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"it did not finish within {_LONGEST_SECONDS} s"
        raise ProblemError(f"cannot run {argv[0]}: {cause}", "Try `helm template` on the chart.") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").partition("Use --debug")[0].split())
        raise ProblemError(f"helm: {references.redact(said)[-500:]}", "Mend the chart or its values.")
    return done.stdout
