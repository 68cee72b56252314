"""The conversion between our resources and Pulumi's properties."""

import inspect

import pytest
from pydantic import ValidationError

from lifecycle.schedulers import pulumi as classes
from lifecycle.schedulers.backends import BACKENDS, RESOURCE_TYPES
from lifecycle.schedulers.kubernetes.scheduling.objects import manifest_for, object_resource
from lifecycle.schedulers.kubernetes.scheduling.properties import NodeLabels, NodeTaint, Object
from lifecycle.schedulers.slurm.scheduling.properties import Account, Member, Partition, Qos, Reservation
from lifecycle.sdk.document import Resource
from lifecycle.site.diagnostics import ProblemError
from tests.site.offline import OfflineSite

FLAGS = {"priority": 3, "deny_on_limit": True, "over_partition_qos": False}
TIMES = {"start": "2090-01-01T01:00+01:00", "end": "2090-01-02T00:00Z"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return OfflineSite(tmp_path_factory.mktemp("site")).small().load()


def test_every_kind_has_a_type_and_each_class_takes_its_inputs():
    assert RESOURCE_TYPES.keys() == {kind for backend in BACKENDS for kind in backend.kinds}
    by_name = {model.__name__: model for model in RESOURCE_TYPES.values()}
    assert by_name.keys() - set(classes.__all__) == {"NodeLabels"}
    for name in classes.__all__:
        arguments = inspect.signature(getattr(classes, name)).parameters.keys() - {"resource_name", "opts"}
        assert arguments == by_name[name].model_fields.keys() - {*by_name[name].computed, "effect"}


@pytest.mark.parametrize(
    ("model", "key", "fields"),
    [
        (Qos, "a", FLAGS | {"gres/gpu": 0, "gres/gpu:1g.10gb": 2, "none_of": "2g.20gb h100", "only_for": "1g.10gb"}),
        (Qos, "a", FLAGS | {"in_slurmctld": "other limits than in the database"}),
        (Account, "a", {"qos": "+x,y", "default_qos": "inherited"}),
        (Member, "a/b", {"qos": "inherited", "default_qos": "x", "only_in": "p q"}),
        (Reservation, "a", {"magnetic": False, "nodes": "n[1-2]", "users": "-a,-b", "groups": "g"}),
        (Partition, "a", {"nodes": "", "max_nodes": "0", "priority_tier": "1M", "allow_groups": "ALL", "QOS": "x"}),
        (NodeLabels, "n", {"lifecycle/rack": "r1"}),
        (NodeTaint, "n/a.b/c", {"effect": "NoSchedule"}),
    ],
)
def test_what_was_found_is_written_back_as_it_was(model, key, fields):
    state = {"settings": fields, "lines": {}} if model is Partition else fields
    through_pulumi = model.from_state(key, state, None).for_pulumi(lambda value, _: value)
    properties = model.model_validate(through_pulumi)
    assert (properties.key, properties.applied_to(Resource({}, {"kept": 1}))) == (key, Resource(fields, {"kept": 1}))


def test_an_object_shows_what_differs_in_its_place_and_conceals_all_of_a_secret():
    resource = object_resource(manifest_for("v1", "Secret", "a", "b", type="x", data={"k": "dg==", "l": "dw=="}), None)
    state = {"kind": "Secret", "type": "y", "data.k": "sha256:1", "data.dropped": "sha256:2"}
    found = Object.from_state("Secret/b/a", state, resource)
    assert found.for_pulumi(lambda value, is_secret: "?" if is_secret else value) == {
        "path": "Secret/b/a",
        "manifest": manifest_for("v1", "Secret", "a", "b", type="?", data={"k": "?"}),
        "other_fields": {"data.dropped": "?"},
    }
    assert found.manifest["type"] == "y"
    assert Object.from_state("Secret/b/a", resource.fields, resource).manifest == resource.payload["manifest"]


def test_of_other_objects_pulumi_sees_only_declared_text_without_secrets():
    def seen(state, resource):
        found = Object.from_state("ConfigMap/b/a", state, resource)
        values = found.for_pulumi(lambda value, is_secret: "?" if is_secret else value)
        return values["manifest"]["data"], values.get("other_fields")

    manifest = manifest_for("v1", "ConfigMap", "a", "b", data={"url": "db:hunter2@x", "level": "low"})
    declared = object_resource(manifest, None, {"hunter2"})
    assert seen(declared.fields, declared) == ({"url": "?", "level": "low"}, None)
    edited = declared.fields | {"data.level": "by hand", "data.dropped": "old"}
    assert seen(edited, declared) == ({"url": "?", "level": "?"}, {"data.dropped": "?"})
    snapshot = Resource(declared.fields, {"manifest": manifest, "scope": {}})
    assert seen(snapshot.fields, snapshot) == ({"url": "?", "level": "?"}, None)


def test_a_programs_inputs_are_spelt_as_slurm_reports_them(site):
    partition = Partition(name="a", nodes="gpu", max_time="2d", settings={"oversubscribe": "yes"}).checked(site)
    assert (partition.nodes, partition.max_time, partition.state) == ("gpu[01-04]", "2-00:00:00", "UP")
    assert partition.settings == {"OverSubscribe": "YES:4"}
    assert Reservation(name="a", nodes="gpu01", users=["b"], **TIMES).checked(site).start == "2090-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        (Qos(name="a,normal"), "cannot be a name in Slurm"),
        (Qos(name="a", most_per_job=1), "only supported together with only_for"),
        (Account(name="Upper"), "cannot be a name in Slurm"),
        (Member(account="a", user="b c"), "cannot be a name in Slurm"),
        (Partition(name="default", nodes="gpu"), "is reserved"),
        (Partition(name="a", nodes="gpu", max_time="1h", default_time="2h"), "default_time is longer than max_time"),
        (Reservation(name="a", nodes="gpu", **TIMES), "for accounts or for users"),
        (Object(manifest={"kind": "Secret"}), "not a Kubernetes object"),
        (NodeTaint(node="nowhere", taint="a"), "has no node"),
        (NodeLabels(node="gpu01", labels={}), "not supported"),
    ],
)
def test_bad_inputs_are_refused(site, properties, cause):
    with pytest.raises((ProblemError, ValidationError), match=cause):
        properties.checked(site)
