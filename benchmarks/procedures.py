"""How each job is prepared, what is timed, and how it is checked. Each yields one round after another, without end."""

import json
import random
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import serving
from benchmarks.checks import require, require_findings
from benchmarks.commands import Timing
from benchmarks.fleet import FOLDER, Deploy
from benchmarks.large_site import STAGES, write_large_site
from benchmarks.product import Lifecycle
from benchmarks.testbed import PACKAGE
from benchmarks.tool import Tool

Rounds = Iterator[dict[str, Timing]]
"""The timings of each round, by step. The job's own step is "", and a rollback is a second one."""
ROLLBACK = "rollback"
FILE = "file15.conf"
_LARGE_EXAMPLE = Path(__file__).parents[1] / "examples/eos-1024"
_ETC_HOSTS = "{% for each in site.nodes.values() %}\n{{ each.address }} {{ each.name }}\n{% endfor %}\n"
_SERVICE = f"""
printf '%s\\n' '[Service]' 'ExecStartPre=/bin/sh -c "cat {FOLDER}/{FILE} >> /srv/loaded"' \
    'ExecStart=/bin/sleep infinity' '[Unit]' 'StartLimitIntervalSec=0' > /etc/systemd/system/app.service
systemctl daemon-reload
systemctl restart app
rm /srv/loaded
"""


def _settings(label: object, lines: int = 20) -> bytes:
    return "".join(f"setting_{label}_{line} = declared\n" for line in range(lines)).encode()


def _edited(deploy: Deploy) -> Deploy:
    return replace(deploy, files={**deploy.files, FILE: deploy.files[FILE].replace(b"declared", b"changed", 1)})


THIRTY_FILES = Deploy({f"file{number:02}.conf": _settings(number) for number in range(30)})
_ONE_FILE = Deploy({FILE: THIRTY_FILES.files[FILE]})


def _blob(seed: int) -> Deploy:
    return Deploy({"blob": random.Random(seed).randbytes(8_000_000)})


# Applies


def _applies(tool: Tool, old: Deploy, new: Deploy, check: Callable[[Deploy], None] = lambda _: None) -> Rounds:
    """Times the change from `old` to `new`, and its rollback by a tool that has one. Others' hosts are put back."""
    tool.start_from(old)
    tool.declare(new)
    while True:
        timings = {"": tool.apply()}
        tool.fleet.require(new)
        check(new)
        if isinstance(tool, Lifecycle):
            timings[ROLLBACK] = tool.time("rollback", "--yes")
            tool.fleet.require(old)
            check(old)
        else:
            tool.fleet.put(old)
        yield timings


def one_file(tool: Tool) -> Rounds:
    return _applies(tool, _ONE_FILE, _edited(_ONE_FILE))


def one_of_thirty(tool: Tool) -> Rounds:
    return _applies(tool, THIRTY_FILES, _edited(THIRTY_FILES))


def thirty_files(tool: Tool) -> Rounds:
    return _applies(tool, Deploy(), THIRTY_FILES)


def large_file(tool: Tool) -> Rounds:
    return _applies(tool, _blob(1), _blob(2))


def package(tool: Tool) -> Rounds:
    def check(deploy: Deploy) -> None:
        found = tool.fleet.sh(f"dpkg-query -W -f '${{db:Status-Status}}' {PACKAGE} || true")
        allowed = {"installed"} if deploy.package else {"", "not-installed", "config-files"}
        require(found <= allowed, f"the package's status is {found}")

    rounds = _applies(tool, Deploy(), Deploy(package=PACKAGE), check)
    while True:
        tool.fleet.sh(f"dpkg --purge {PACKAGE}")
        yield next(rounds)


def service(tool: Tool) -> Rounds:
    def check(deploy: Deploy) -> None:
        found = tool.fleet.sh("systemctl is-active app || true; touch /srv/loaded; cat /srv/loaded; rm /srv/loaded")
        expected = f"active\n{deploy.files[FILE].decode()}".strip()
        require(found == {expected}, "the service was not restarted exactly once, with the right file")

    old = replace(_ONE_FILE, restart="app")
    tool.fleet.put(old)
    tool.fleet.sh(_SERVICE)
    return _applies(tool, old, _edited(old), check)


# Plans


def _plans(site: Lifecycle, old: Deploy, shown: str, *flags: str, hosts: int = 0) -> Rounds:
    """Times a plan in its usual form, as text. It must change every host, show `shown`, and write nothing."""
    while True:
        finished = site.time("plan", *flags, code=2)
        require(shown in finished.output, f"the plan does not show {shown!r}")
        summary = re.search(r"(?m)^Plan: .* on ([\d,]+) targets?\b", finished.output)
        planned = int(summary[1].replace(",", "")) if summary else 0
        require(planned == (hosts or len(site.fleet.names)), f"the plan changes {planned} hosts")
        site.fleet.require(old)
        yield {"": finished}


def _without_baseline(site: Lifecycle, deploy: Deploy) -> None:
    """A baseline would cost as much as the plan again."""
    site.new_project()
    site.fleet.put(deploy)


def plan_large_file(site: Lifecycle) -> Rounds:
    _without_baseline(site, old := _blob(1))
    site.declare(_blob(2))
    return _plans(site, old, f"{FOLDER}/blob")


def plan_long_file(site: Lifecycle) -> Rounds:
    _without_baseline(site, old := Deploy({FILE: _settings("long", 8000)}))
    site.declare(Deploy({FILE: old.files[FILE].replace(b"0 = declared", b"0 = changed")}))
    return _plans(site, old, "setting_long_0 = changed")


def plan_templates(site: Lifecycle) -> Rounds:
    _without_baseline(site, _ONE_FILE)
    site.declare_template(FILE, _ONE_FILE.files[FILE].decode() + "name = {{ node.name }}\nbind = {{ node.address }}\n")
    return _plans(site, _ONE_FILE, "+name = ")


def plan_one_node(site: Lifecycle) -> Rounds:
    _without_baseline(site, Deploy())
    site.declare_template("hosts", _ETC_HOSTS)
    return _plans(site, Deploy(), f"{FOLDER}/hosts", "--limit", "node0001", hosts=1)


# Scans


def _scans(tool: Tool, answering: list[str]) -> Rounds:
    planted = tool.fleet.plant(FILE, answering)
    while True:
        finished, found = tool.scan()
        require_findings(found, planted)
        yield {"": finished}


def scan(tool: Tool) -> Rounds:
    tool.start_from(THIRTY_FILES)
    return _scans(tool, tool.fleet.names)


def scan_through_jump_host(site: Lifecycle) -> Rounds:
    site.start_from(THIRTY_FILES)
    site.route(jump=True)
    return _scans(site, site.fleet.names)


def scan_with_hung_hosts(site: Lifecycle) -> Rounds:
    site.start_from(THIRTY_FILES)
    # Spread out, so that they hold up every part of the scan.
    site.route(hung=(hung := site.fleet.names[::4]))
    with site.testbed.silent_listener():
        yield from _scans(site, [name for name in site.fleet.names if name not in hung])


def repeat_scan(site: Lifecycle) -> Rounds:
    site.start_from(THIRTY_FILES)
    return serving.repeat_scans(site, lambda: site.fleet.plant(FILE, site.fleet.names))


# Commands that reach no host


def validate(site: Lifecycle, *, etc_hosts: bool = False) -> Rounds:
    root, nodes = site.testbed.new_folder(), len(site.fleet.names)
    write_large_site(root, nodes)
    if etc_hosts:
        (root / "hosts.j2").write_text(_ETC_HOSTS)
        day2, first = root / "inventory/day2.yaml", "all:\n  files:\n"
        require(first in day2.read_text(), "the lab's day2.yaml has no files for all nodes")
        day2.write_text(day2.read_text().replace(first, first + "    /etc/hosts: {template: hosts.j2}\n"))
    while True:
        finished = site.testbed.time(site.program("validate", "--json", "--site", root))
        report = json.loads(finished.output)
        require(report["nodes"] == nodes + 1 and set(report["stages"]) == set(STAGES), "part of the site was not read")
        yield {"": finished}


def render(site: Lifecycle) -> Rounds:
    """Renders the whole example, which has no other size."""
    root = shutil.copytree(_LARGE_EXAMPLE, site.testbed.new_folder() / "site")
    while True:
        out = site.testbed.new_folder()
        finished = site.testbed.time(site.program("render", "--out", out, "--site", root))
        cables = (out / "cabling.csv").read_text().count("\n") - 1
        require((len(list(out.glob("*.cfg"))), cables) == (288, 16_384), "not every switch and cable was written")
        yield {"": finished}


def show_help(site: Lifecycle) -> Rounds:
    while True:
        finished = site.testbed.time(site.program("--help"))
        require("drift" in finished.output, "the help lists no commands")
        yield {"": finished}
