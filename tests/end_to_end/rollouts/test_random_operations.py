"""Random site edits, hand edits, package changes, kills, resumes and rollbacks on real hosts, judged by their disks.

After every command:

- nothing has changed that the run's plan did not name, and nothing at all if the command exited with 1;
- all that somebody else wrote is still there, unless a flag gave leave, or a plan took it over for the first time;
- after "as it was before", all that the run and its rollback touched is as it was before the run.
"""

import itertools
import json
import random
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pytest

from tests.commands import Ran
from tests.end_to_end.rollouts import disks
from tests.hosts import wait_until
from tests.kinds.repository import publish
from tests.soak import in_soak

pytestmark = pytest.mark.sshd
SEEDS = [*range(3), *in_soak(range(3, 40))]
STEPS = 8
# By path, the keys that the site gives it.
FILES = {
    "/srv/motd": ("content",),
    "/srv/new.conf": ("content",),
    "/srv/app/deep/app.conf": ("content", "mode"),
    "/srv/jobs.log": ("mode",),
    "/srv/old.log": ("mode",),
    "/srv/current": ("link",),
    "/srv/doomed": ("state",),
    "/etc/db.conf": ("content",),
}
PACKAGES = {"app": ["1", "2", "present"], "db": ["present", "absent"], "tool": ["1", "2", "absent"]}
REPOSITORY = (
    *("lib 1", "lib 2", "lib 3", "plugin 1", "tool 1", "tool 2", "db 1", "extra 1"),
    *("app 1 Depends: lib", "app 2 Depends: lib (>= 2), plugin"),
)
# Where a run can be made to wait: in a package's script, after a file is written, and at the gate.
PAUSE = "if test -e /tmp/pause-{0}; then touch /tmp/paused; while test -e /tmp/pause-{0}; do sleep 0.05; done; fi"


@dataclass
class Run:
    before: dict
    """The hosts' listings."""
    planned: dict
    """By host, the paths and packages that its plan named."""
    declared: dict
    may_overwrite: bool
    ours_before: set
    touched: set = field(default_factory=set)
    finished_hosts: tuple = ()
    """Those whose wave was over when the run was killed."""


class Trial:
    def __init__(self, network, site, seed, folder):
        self.site, self.folder, self.random, self.numbers = site, folder, random.Random(seed), itertools.count(1)
        self.hosts = {name: self._host(network) for name in ("gpu01", "gpu02")}
        gate = {"name": "gate", "run": f"{PAUSE.format('gate')}; test ! -e /tmp/fail"}
        site.manage(**self.hosts).write(rollout=json.dumps({"gates": [gate]}))
        self.declared = {"files": {}, "packages": {}}
        self.runs, self.is_unfinished = {}, False
        self.theirs = {}
        """By host, path and field: what somebody else wrote, and whether that was over our own work."""
        self.ours = set()
        self.now = self._listings()

    @staticmethod
    def _host(network):
        host = network.host()
        postinst = dict.fromkeys(("app", "tool"), PAUSE.format("package"))
        postinst["db"] = "mkdir -p /var/lib/db"
        publish(
            host, *REPOSITORY, postinst=postinst, postrm={"db": 'if test "$1" = purge; then rm -rf /var/lib/db; fi'}
        )
        host.after_each_write(PAUSE.format("file"))
        host.sh(
            "apt-get install -y lib=1 tool=1; cd /srv; echo old > motd; echo old > old.log; echo old > doomed\n"
            "chown 7:8 motd; ln -s v0 current"
        )
        return host

    def step(self):
        if self.runs and self.random.random() < 0.6:
            self.edit_by_hand()
        if self.is_unfinished:
            choices = [self.resume, self.roll_back]
        else:
            choices = [self.apply, self.apply_and_kill, self.apply_and_fail, *[self.roll_back] * 2 * bool(self.runs)]
        self.random.choice(choices)()

    # What the operator and the others do

    def edit_the_site(self):
        chance, files, packages = self.random, self.declared["files"], self.declared["packages"]
        for path in chance.sample(list(FILES), chance.randint(1, 4)):
            text, mode = f"site {next(self.numbers)}", chance.choice(["0640", "0604", "0444"])
            values = {"content": text, "link": text, "mode": mode, "state": "absent"}
            if files.pop(path, None) is None or chance.random() < 0.6:
                files[path] = {key: values[key] for key in FILES[path]}
        for name in chance.sample(list(PACKAGES), chance.choice([0, 1, 1, 2])):
            if packages.pop(name, None) is None or chance.random() < 0.6:
                packages[name] = chance.choice(PACKAGES[name])
        self.site.write(day2=json.dumps({"all": self.declared}))

    def edit_by_hand(self):
        for _ in range(self.random.randint(1, 2)):
            # Mostly where the latest run has been.
            recent = sorted({(name, path) for name, path, _ in self.runs[max(self.runs)].touched if path in FILES})
            anywhere = self.random.choice(list(self.hosts)), self.random.choice(list(FILES))
            (name, path), number = self.random.choice([anywhere, *recent]), next(self.numbers)
            is_file = disks.value(self.now[name], path, "type") == "-"
            scripts = [
                f"if test -d /var/lib/db; then echo hand {number} >> /var/lib/db/data; fi",
                f"if test -d /srv/app; then echo hand {number} > /srv/app/notes; fi",
                f"apt-get install -y {self.random.choice(['extra', 'lib=3'])} || true",
                *[f"echo hand {number} >> {path}", f"echo hand {number} >> {path}", f"rm {path}"] * is_file,
                *[f"chmod 7{number % 64:02o} {path}", f"chown {1000 + number} {path}"] * is_file,
                *[f"ln -sfn hand-{number} {path}"] * (FILES[path] == ("link",)),
            ]
            print(name, "#", script := self.random.choice(scripts))
            self.hosts[name].sh(script)
            for place, value in self._changes().items():
                was_ours = place in self.ours or self.theirs.get(place, (None, False))[1]
                self.theirs[place] = value, was_ours
                self.ours.discard(place)

    def apply(self):
        self._apply(lambda flags: self.site.run("apply", "--yes", *flags))

    def apply_and_kill(self):
        # The first of them that the run comes to.
        places = self.random.choice([["package", "file", "gate"], ["file", "gate"], ["gate"]])
        self._apply(lambda flags: self._paused(flags, places, kill=True))

    def apply_and_fail(self):
        self._apply(lambda flags: self._paused(flags, ["gate"], kill=False))

    def resume(self):
        flags = self.random.choice([[], [], ["--force"]])
        self._judge(max(self.runs), self.site.run("resume", "--yes", *flags), "resume", flags)

    def roll_back(self, flags=None):
        number = max(self.runs) if self.is_unfinished else self.random.choice([max(self.runs)] * 3 + list(self.runs))
        flags = self.random.choice([[], [], ["--force"]]) if flags is None else flags
        self._judge(number, self.site.run("rollback", str(number), "--yes", *flags), "rollback", flags)

    def _apply(self, command):
        self.edit_the_site()
        print("day2.yaml:", self.declared)
        results = self.site.run("plan", "--json").json["results"]
        assert not self._changes(), "a plan has written something"
        planned = {
            each["target"]: {tuple(it["path"][:2]) for it in each["differences"] + each["side_effects"]}
            for each in results
        }
        number, flags = max(self.runs, default=0) + 1, self.random.choice([[], [], ["--overwrite-drift"]])
        declared = json.loads(json.dumps(self.declared))
        ours = self.ours | {place for place, (_, was_ours) in self.theirs.items() if was_ours}
        self.runs[number] = Run(self.now, planned, declared, bool(flags), ours)
        self._judge(number, command(flags), "apply", flags)

    def _paused(self, flags, places, *, kill):
        """Kills the apply where it waits, or lets somebody edit meanwhile and then fails its gate."""
        host = self.hosts[name := self.random.choice(list(self.hosts))]
        host.sh("touch" + "".join(f" /tmp/pause-{place}" for place in places))
        with self.site.started("apply", "--yes", *flags) as apply:
            wait_until(lambda: apply.poll() is not None or host.exists("/tmp/paused"), "the run waits or ends")
            if apply.poll() is None and kill:
                apply.kill()
                self.runs[max(self.runs)].finished_hosts = tuple(each for each in self.hosts if each < name)
            elif apply.poll() is None:
                self._judge_changes(max(self.runs), "apply", flags)
                self.edit_by_hand()
                host.sh("touch /tmp/fail; rm /tmp/pause-gate")
            output = apply.communicate()[0]
        host.sh("rm -f /tmp/pause-* /tmp/paused /tmp/fail")
        for each in self.hosts.values():
            wait_until(lambda it=each: not it.sh("pgrep -r D,R,S 'python|apt|dpkg' || true"), "the host is quiet")
        return Ran(apply.returncode, output, "")

    # The judge

    def _judge(self, number, ran, command, flags):
        print(f"$ {command} {number} {' '.join(flags)}: {ran.code}\n{ran.text}")
        assert "internal error" not in ran.text
        run, earlier = self.runs[number], dict(self.theirs)
        changes = self._judge_changes(number, command, flags)
        assert not changes or ran.code != 1, "it changed something, and exited with 1"
        assert ran.code in (0, 1, 3, 5, -9)
        if "as it was before" in ran.text:
            assert [place for place in run.touched if self._differs(run, *place)] == []
        elif (command, ran.code) in (("rollback", 0), ("apply", 3)):
            assert any(words in ran.text for words in ("Kept", "nothing to restore", "already rolled back"))
        if ran.code == 0 and command != "rollback" and "rolled back" not in ran.text:
            self._see_as_declared(run)
            self._disown(place for place in self.ours | self.theirs.keys() if place[1] not in run.declared["files"])
        elif "rolled back" in ran.text and "already" not in ran.text:
            spared = {place[:2] for place in run.touched if self._differs(run, *place)}
            self._disown(place for place in run.touched - run.ours_before if place[:2] not in spared)
        if "--force" in flags:
            self._see_saved(number, {place: it for place, (it, _) in earlier.items() if place in changes})
        runs = self.site.run("runs", "--json", code=0).json["runs"]
        if not runs or runs[0]["id"] < max(self.runs):
            del self.runs[number]
        self.is_unfinished = bool(runs) and runs[0]["status"] in ("interrupted", "stuck", "stopped")

    def _judge_changes(self, number, command, flags):
        run, changes = self.runs[number], self._changes()
        run.touched |= changes.keys()
        for place, value in changes.items():
            name, path, part = place
            assert _is_named(path, run.planned[name]), f"{name}: {path} is not in the plan of run {number}"
            is_declared = ("files", path) in run.planned[name]
            if is_declared:
                self.ours.add(place)
            if place not in self.theirs:
                continue
            theirs, was_ours = self.theirs.pop(place)
            # What was theirs before the run has been saved by it.
            was_planned = theirs == disks.value(run.before[name], path, part) and command != "rollback"
            # A file that has to go takes its attributes along, and a plan names each package's version.
            is_first = (is_declared and not was_ours) or (value is None and part != "content")
            is_first |= path.startswith("package ")
            may_go = "--force" in flags or (was_planned and (is_first or run.may_overwrite))
            assert may_go, f"{name}: {path} has lost its {part}, {theirs!r}"
        return changes

    def _disown(self, places):
        """What has been dropped or rolled back can be taken over for the first time again."""
        for place in places:
            self.ours.discard(place)
            if place in self.theirs:
                self.theirs[place] = self.theirs[place][0], False

    def _differs(self, run, name, path, part):
        return disks.value(self.now[name], path, part) != disks.value(run.before[name], path, part)

    def _see_as_declared(self, run):
        declared = run.declared
        # A resumed run does not go back to a wave that is over.
        edited_since = {place[:2] for place in self.theirs if place[0] in run.finished_hosts}
        for host, listed in self.now.items():
            for path, entry in (it for it in declared["files"].items() if (host, it[0]) not in edited_since):
                found = disks.entry(listed, path) or {"state": "absent"}
                assert {key: found.get("content" if key == "link" else key) for key in entry} == entry, path
            for name, state in declared["packages"].items():
                version = disks.value(listed, f"package {name}", "content") or "absent"
                assert version == state or (state == "present" and version != "absent"), name

    def _see_saved(self, number, overwritten):
        texts = {it for (_, path, part), it in overwritten.items() if part == "content" and it and "hand " in it}
        texts -= {
            disks.value(listed, path, "content") for listed in self.runs[number].before.values() for path in FILES
        }
        if texts:
            folder = self.folder / f"saved-{next(self.numbers)}"
            self.site.run("runs", str(number), "--overwritten", folder, code=0)
            assert texts <= {path.read_text() for path in folder.rglob("*") if path.is_file()}

    def _listings(self):
        return {name: disks.listing(host) for name, host in self.hosts.items()}

    def _changes(self):
        """Lists the disks again. Returns the new values by host, path and field."""
        earlier, self.now = self.now, self._listings()
        return {
            (name, path, part): disks.value(listed, path, part)
            for name, listed in self.now.items()
            for path, part in disks.differences(earlier[name], listed)
        }


def _is_named(path, planned):
    """With a file go the folders above it, and with a package its own files."""
    for kind, key in planned:
        if kind == "files" and (path == key or PurePosixPath(path) in PurePosixPath(key).parents):
            return True
        if kind == "packages" and path in (f"package {key}", f"/etc/{key}.conf", f"/var/lib/{key}"):
            return True
    return False


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_outside_the_plan_changes_and_nobodys_work_is_lost(network, site, tmp_path, seed):
    trial = Trial(network, site, seed, tmp_path)
    for _ in range(STEPS):
        trial.step()
    if trial.is_unfinished:
        trial.roll_back(["--force"])
    assert not trial.is_unfinished
