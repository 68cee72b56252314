"""The jobs: for each its sizes, its peers and its targets. procedures.py has what is timed, and the checks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from benchmarks import procedures
from benchmarks.fleet import Fleet
from benchmarks.targets import (
    ANSIBLE,
    OTHER,
    PYINFRA,
    SSH,
    Target,
    adds_one_timeout,
    faster,
    linear,
    memory,
    rollback_within,
    seconds,
    within,
)
from benchmarks.testbed import Testbed

BOTH = (PYINFRA, ANSIBLE)
Sizes = Mapping[int, Sequence[str]]
"""Numbers of hosts, each with the peers that run unless `--tools` names others."""


@dataclass(frozen=True)
class Job:
    name: str
    what: str
    procedure: Callable[..., procedures.Rounds]
    sizes: Sizes
    large: Sizes = field(default_factory=dict)
    """These run only when they are named."""
    peers: Sequence[str] = ()
    """Those that can do the job, besides another checkout."""
    targets: Sequence[Target] = ()
    hosts: Callable[[Testbed, int], Fleet] = Testbed.own_hosts
    delayed: bool = False

    def at(self, size: int) -> str:
        return f"{self.name}-{size}"


def _and_delayed(job: Job, sizes: Sizes) -> tuple[Job, Job]:
    what = f"{job.what}, 20 ms away"
    return job, replace(job, name=f"far-{job.name}", what=what, sizes=sizes, large={}, targets=(), delayed=True)


_on_systemd = partial(Job, peers=BOTH, hosts=Testbed.systemd_hosts)
_on_one_sshd = partial(Job, hosts=Testbed.shared_hosts)

APPLIES = [
    *_and_delayed(
        Job(
            "one-file",
            "One file changed",
            procedures.one_file,
            sizes={1: BOTH, 32: BOTH, 128: [PYINFRA]},
            large={1024: []},
            peers=BOTH,
            targets=[
                within(1, PYINFRA, 1.5),
                faster(128, PYINFRA, 1),
                rollback_within(128, 1.2),
                linear(1024, 128),
                memory(1024, 500),
                rollback_within(1024, 1.2),
            ],
        ),
        {1: BOTH, 128: [PYINFRA]},
    ),
    Job("one-of-30", "One of 30 files changed", procedures.one_of_thirty, {32: [PYINFRA]}, peers=BOTH),
    *_and_delayed(
        Job(
            "new-files",
            "30 files written",
            procedures.thirty_files,
            sizes={8: [ANSIBLE], 64: [PYINFRA]},
            peers=BOTH,
            targets=[faster(64, PYINFRA, 8), rollback_within(64, 1.2)],
        ),
        {16: [PYINFRA]},
    ),
    Job(
        "large-file",
        "An 8 MB file replaced",
        procedures.large_file,
        sizes={16: [PYINFRA]},
        large={64: []},
        peers=BOTH,
        targets=[memory(16, 500), memory(64, 500)],
    ),
    _on_systemd("package", "A package installed", procedures.package, {16: BOTH}, {64: [PYINFRA]}),
    _on_systemd("service", "A file changed, its service restarted", procedures.service, {16: BOTH}, {64: [PYINFRA]}),
]
PLANS = [
    Job("plan-large-file", "`plan` of an 8 MB file", procedures.plan_large_file, {64: []}, targets=[memory(64, 500)]),
    Job("plan-long-file", "`plan` of 800 edits in 8,000 lines", procedures.plan_long_file, {1: [], 64: []}),
    _on_one_sshd("plan-templates", "`plan` of per-host templates", procedures.plan_templates, {128: []}, {2048: []}),
    _on_one_sshd("plan-limit", "`plan --limit` of one node's /etc/hosts", procedures.plan_one_node, {4096: []}),
]
SCANS = [
    *_and_delayed(
        Job(
            "scan",
            "A scan of 30 files",
            procedures.scan,
            sizes={32: [PYINFRA], 256: [OTHER, SSH]},
            large={1024: [SSH]},
            peers=(*BOTH, SSH),
            targets=[within(256, OTHER, 1), faster(256, PYINFRA, 15), within(1024, SSH, 2.3)],
        ),
        {256: []},
    ),
    Job("jump", "A scan through one jump host", procedures.scan_through_jump_host, {}, {256: []}),
    Job(
        "hung",
        "A scan in which a quarter of the hosts hang",
        procedures.scan_with_hung_hosts,
        sizes={256: []},
        targets=[adds_one_timeout(256, "scan")],
    ),
    Job(
        "serve",
        "A repeat scan under `serve`",
        procedures.repeat_scan,
        sizes={256: []},
        targets=[within(256, OTHER, 1), faster(256, PYINFRA, 100, "scan")],
    ),
    _on_one_sshd(
        "huge-scan",
        "A scan of 30 files, all on one sshd",
        procedures.scan,
        sizes={},
        large={4096: []},
        targets=[memory(4096, 500), linear(4096, 256, "scan")],
    ),
]
OFFLINE = [
    _on_one_sshd("validate", "`validate` of six stages", procedures.validate, {4096: []}, targets=[seconds(4096, 2)]),
    _on_one_sshd(
        "validate-hosts",
        "`validate` with an /etc/hosts template",
        partial(procedures.validate, etc_hosts=True),
        sizes={4096: []},
        targets=[seconds(4096, 2)],
    ),
    _on_one_sshd("render", "`render` of 288 EOS switches", procedures.render, {1024: []}, targets=[seconds(1024, 10)]),
    _on_one_sshd("help", "`--help`", procedures.show_help, {1: []}, targets=[seconds(1, 0.3)]),
]
SECTIONS = {"Applies": APPLIES, "Plans": PLANS, "Scans": SCANS, "Offline": OFFLINE}
JOBS = [job for jobs in SECTIONS.values() for job in jobs]
