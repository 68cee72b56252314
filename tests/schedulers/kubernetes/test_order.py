"""The order of a list's items, which server-side apply would shuffle, against the real API server."""

import json

import pytest

ENV = "spec.template.spec.containers[c].env"
THEIRS = {"HOST": "db1", "URL": "pg://$(HOST)", "MODE": "a"}


def container(name, **env):
    return {"name": name} | ({"env": [{"name": key, "value": value} for key, value in env.items()]} if env else {})


def deployment(site, **pod):
    metadata = {"name": site.name, "labels": {"webhook": "yes"}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": {"spec": pod}}}


def create(site, kubernetes, **pod):
    found = deployment(site, **{key: [item | {"image": "a"} for item in items] for key, items in pod.items()})
    found["spec"] |= {"replicas": 0, "selector": {"matchLabels": {"app": site.name}}}
    found["spec"]["template"]["metadata"] = {"labels": {"app": site.name}}
    kubernetes.create(found)
    return pod_of(site, kubernetes)


def declare(site, **pod):
    return site.declare(json.dumps(deployment(site, **pod)))


def pod_of(site, kubernetes):
    return kubernetes.get(f"deployment/{site.name}")["spec"]["template"]["spec"]


def names(items):
    return " ".join(item["name"] for item in items)


def reorderings(site):
    return [note for notes in site.plan().snapshot.notes.values() for note in notes if "reorders" in note]


def test_a_change_leaves_the_order_of_what_exists_alone(site, kubernetes):
    before = create(site, kubernetes, containers=[container("c", **THEIRS), container("d"), container("e")])
    declare(site, containers=[container("e"), container("c", NEW="$(MODE)", MODE="a", HOST="db2")])
    assert reorderings(site) == []
    site.apply()
    containers = pod_of(site, kubernetes)["containers"]
    assert (names(containers), names(containers[0]["env"])) == ("c d e", "HOST URL MODE NEW")
    entries = kubernetes.get(f"deployment/{site.name}", "--show-managed-fields")["metadata"]["managedFields"]
    assert "URL" not in str([entry for entry in entries if entry["manager"] == "lifecycle"])
    assert site.roll_back() == []
    assert pod_of(site, kubernetes) == before


def test_an_order_that_the_declaration_needs_is_in_the_plan_and_is_rolled_back(site, kubernetes):
    first = [container(name) for name in "xyz"]
    before = create(site, kubernetes, containers=[container("c", **THEIRS), container("d")], initContainers=first)
    env = {"MODE": "a", "HOST": "db-$(MODE)"}
    declare(site, containers=[container("d"), container("c", **env)], initContainers=[first[2], first[0]])
    assert reorderings(site) == [
        "also reorders spec.template.spec.containers: c, d -> d, c",
        f"also reorders {ENV}: HOST, URL, MODE -> MODE, HOST, URL",
        "also reorders spec.template.spec.initContainers: x, y, z -> z, x, y",
    ]
    site.apply()
    assert names(pod_of(site, kubernetes)["containers"][1]["env"]) == "MODE HOST URL"
    assert site.roll_back() == []
    assert pod_of(site, kubernetes) == before


def test_a_rollback_puts_an_item_back_in_its_place_and_keeps_a_later_one_of_others(site, kubernetes):
    create(site, kubernetes, containers=[container("c")])
    declare(site, containers=[container("c", HOST="db1")]).apply()
    kubernetes.kubectl("set", "env", f"deployment/{site.name}", "URL=pg://$(HOST)")
    declare(site, containers=[container("c", MODE="a")]).apply()
    kubernetes.kubectl("set", "env", f"deployment/{site.name}", "LATER=$(URL)")
    assert site.roll_back() == []
    assert names(pod_of(site, kubernetes)["containers"][0]["env"]) == "HOST URL LATER"


@pytest.mark.soak
def test_a_change_of_nothing_but_the_order_is_made_and_rolled_back(site, kubernetes):
    before = create(site, kubernetes, containers=[container("c", A="1", B="2")])
    declare(site, containers=[container("c", A="1", B="2")]).apply()
    declare(site, containers=[container("c", B="2", A="1")]).apply()
    assert names(pod_of(site, kubernetes)["containers"][0]["env"]) == "B A"
    assert site.roll_back() == []
    assert pod_of(site, kubernetes) == before


@pytest.mark.soak
def test_ports_keep_their_order_though_their_key_has_a_default(site, kubernetes):
    kubernetes.kubectl("create", "service", "clusterip", site.name, "--tcp=1:1,2:2,3:3")
    ports = "[{port: 4, name: new}, {port: 3}, {port: 1, targetPort: 9}]"
    site.declare(f"{{apiVersion: v1, kind: Service, metadata: {{name: NS}}, spec: {{ports: {ports}}}}}").apply()
    assert [port["port"] for port in kubernetes.get(f"service/{site.name}")["spec"]["ports"]] == [1, 2, 3, 4]
    assert site.roll_back() == []
