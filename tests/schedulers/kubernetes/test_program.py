"""A site's own Pulumi program that declares Kubernetes objects, against the real control plane."""

import contextlib
import json
import signal

import pytest

from lifecycle.errors import LifecycleError
from lifecycle.own_stages.pulumi_resources import ProgramProvider
from lifecycle.schedulers.kubernetes.scheduling.objects import manifest_for
from lifecycle.schedulers.kubernetes.scheduling.properties import Object
from lifecycle.schedulers.pulumi import ACCESS_PROPERTY
from lifecycle.sdk.consent import NO_CONSENT
from tests.hosts import wait_until

PROGRAM = """
import pulumi
from lifecycle.schedulers.pulumi import Object

config = pulumi.Config()
space = Object("space", manifest={"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "NS"}})

def declare(name, kind, **rest):
    metadata = {"name": name, "namespace": space.manifest["metadata"]["name"]}
    Object(name, manifest={"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest})

declare("login", "Secret", stringData={"token": "hunter2hunter2"})
for name in config.require_object("names"):
    declare(name, "ConfigMap", data={"level": config.require("level")})
"""


def write_program(site, names="a", level="low"):
    site.put("app/Pulumi.yaml", "name: app\nruntime: python").put("app/__main__.py", PROGRAM)
    return site.put("stages/app.yaml", f"pulumi: app\nowns: {{other: app}}\nvars: {{names: [{names}], level: {level}}}")


def levels(site, kubernetes):
    found = (kubernetes.get("configmaps", "-n", site.name) or {}).get("items", ())
    return {item["metadata"]["name"]: item["data"]["level"] for item in found if "level" in item.get("data", ())}


def test_a_program_creates_objects_shows_their_drift_and_stores_no_secret(cluster_site, kubernetes):
    site = write_program(cluster_site)
    applied = site.run("apply", "--yes", "-vv", code=0).text
    assert levels(site, kubernetes) == {"a": "low"}
    assert kubernetes.get("secret/login", "-n", site.name)["data"] == {"token": "aHVudGVyMmh1bnRlcjI="}
    assert f"pulumi: create objects ConfigMap/{site.name}/a -> done" in applied
    assert "pulumi up -> done" in applied

    kubernetes.patch("configmap/a", {"data": {"level": "edited"}}, "-n", site.name)
    kubernetes.patch("secret/login", {"data": {"token": "b3RoZXI="}}, "-n", site.name)
    differences = site.run("drift", "--json", code=2).differences()
    assert {path[2] for _, _, path, _ in differences} == {"task update a", "task update login"}
    assert levels(site, kubernetes) == {"a": "edited"}

    files = [path for path in site.root.glob(".lifecycle/pulumi/**/*") if path.is_file()]
    stored = "".join(path.read_text() for path in files)
    assert '"level": "low"' in stored
    for secret in ("hunter2", "aHVudGVy"):
        assert secret not in stored + applied


@pytest.mark.soak
def test_a_program_is_changed_and_goes_back_but_takes_no_data_along_unasked(cluster_site, kubernetes):
    site = write_program(cluster_site)
    site.run("apply", "--yes", code=0)
    write_program(site, "b, c", "high").run("apply", "--yes", code=0)
    assert levels(site, kubernetes) == {"b": "high", "c": "high"}
    site.run("rollback", "--yes", code=0)
    assert levels(site, kubernetes) == {"a": "low"}

    kubernetes.create(manifest_for("v1", "ConfigMap", "theirs", site.name))
    refused = " ".join(site.run("rollback", "1", "--yes", code=5).text.split())
    assert f"deleting it would take along ConfigMap/{site.name}/theirs in it" in refused
    assert kubernetes.get("configmap/theirs", "-n", site.name)
    site.run("rollback", "1", "--yes", "--force-delete", code=0)
    assert kubernetes.get(f"namespace/{site.name}") is None


@pytest.mark.soak
def test_the_rollback_of_a_killed_program_leaves_nothing(cluster_site, kubernetes):
    site = write_program(cluster_site, ", ".join(f"n{number}" for number in range(40)))
    with site.started("apply", "--yes") as process:
        wait_until(lambda: levels(site, kubernetes), "the first object is there")
        process.send_signal(signal.SIGKILL)
        process.wait()
    assert len(levels(site, kubernetes)) < 40
    site.run("rollback", "--yes", code=0)
    assert kubernetes.get(f"namespace/{site.name}") is None


class Update:
    """Calls the provider as Pulumi does during one update."""

    def __init__(self, env, stage, consent):
        self.provider = ProgramProvider(env, stage, "stack", consent, was_interrupted=False)

    def declare(self, manifest, urn="a"):
        """Returns the address and the checked inputs."""
        inputs = self.provider.check(Object, urn, {"manifest": manifest, ACCESS_PROPERTY: self.provider.access})
        return ("objects", inputs["path"]), inputs

    def create(self, manifest):
        address, inputs = self.declare(manifest)
        self.provider.create(address, inputs)
        return address


@contextlib.contextmanager
def update(site, stage="app", consent=NO_CONSENT, *, is_killed=False):
    with site.open() as workspace:
        yield (running := Update(workspace.env, stage, consent))
        if not is_killed:
            running.provider.record_stack(is_complete=True)


def settings(site, level="low"):
    return manifest_for("v1", "ConfigMap", site.name, data={"level": level})


def test_a_program_writes_only_what_it_has_declared_and_adopts_nothing(site, kubernetes):
    kubernetes.create(settings(site, "theirs"))
    with update(site) as running:
        provider = running.provider
        with pytest.raises(LifecycleError, match="only the classes in"):
            provider.check(Object, "a", {"manifest": settings(site)})
        address, inputs = running.declare(settings(site))
        with pytest.raises(LifecycleError, match="twice"):
            running.declare(settings(site), urn="b")
        with pytest.raises(LifecycleError, match="the program has not declared this"):
            provider.create(address, inputs | {"manifest": settings(site, "other")})
        with pytest.raises(LifecycleError, match="it exists already"):
            provider.create(address, inputs)
        for attempt in (lambda: provider.delete(address), lambda: provider.read(address, inputs, inputs)):
            with pytest.raises(LifecycleError, match="no record that this stage created it"):
                attempt()
    assert kubernetes.get(f"configmap/{site.name}")["data"] == {"level": "theirs"}


def test_what_scheduling_or_another_program_manages_stays_theirs(site, kubernetes):
    with update(site) as running:
        address = running.create(settings(site))
        running.provider.delete(address)  # As after a rename in the program.
    with update(site, "other") as running, pytest.raises(LifecycleError, match="the stage app, in its stack stack,"):
        running.declare(settings(site))

    site.declare(json.dumps(settings(site))).apply()
    with update(site) as running, pytest.raises(LifecycleError, match=r"scheduling\.yaml manages"):
        running.provider.update(*running.declare(settings(site, "high")))
    with update(site) as running:
        running.provider.delete(address)
    with update(site) as running:
        running.create(settings(site))  # As in the rollback of that move.
    assert kubernetes.get(f"configmap/{site.name}")["data"] == {"level": "low"}

    planned = manifest_for("v1", "ConfigMap", f"{site.name}-planned")
    site.declare(json.dumps(planned))
    with update(site) as running, pytest.raises(LifecycleError, match=r"scheduling\.yaml manages"):
        running.declare(planned)


def test_what_a_killed_update_created_is_found_and_what_pulumi_retains_is_not(site, kubernetes):
    with update(site) as running:
        running.create(manifest_for("v1", "ConfigMap", f"{site.name}-retained"))
    with update(site, is_killed=True) as running:
        lost = running.create(settings(site))
    with update(site) as running:
        assert running.provider.orphans() == [lost]
        running.provider.delete_orphans()
    assert kubernetes.get(f"configmap/{site.name}") is None
    assert kubernetes.get(f"configmap/{site.name}-retained")


@pytest.mark.soak
def test_what_a_killed_update_left_in_a_namespace_does_not_keep_it_from_being_deleted(site, kubernetes):
    with update(site) as running:
        namespace = running.create(manifest_for("v1", "Namespace", site.name))
    with update(site, is_killed=True) as running:
        running.create(manifest_for("v1", "ConfigMap", "lost", site.name))
    with update(site) as running:
        running.provider.delete(namespace)
        assert running.provider.deleted_orphans == [("objects", f"ConfigMap/{site.name}/lost")]
    assert kubernetes.get(f"namespace/{site.name}") is None


def test_a_namespace_with_somebodys_objects_is_not_deleted(site, kubernetes):
    with update(site) as running:
        address = running.create(manifest_for("v1", "Namespace", site.name))
    kubernetes.create(manifest_for("v1", "ConfigMap", "theirs", site.name))
    with update(site, is_killed=True) as running, pytest.raises(LifecycleError, match=r"would take along .*theirs"):
        running.provider.delete(address)
    assert "deletionTimestamp" not in kubernetes.get(f"namespace/{site.name}")["metadata"]
