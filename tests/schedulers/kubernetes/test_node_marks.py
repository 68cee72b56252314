"""What deleting a Node object would lose, as the real API server tells it."""

import pytest

from lifecycle.kinds.kubernetes.kind import KIND
from lifecycle.node.kubernetes import read as probe
from lifecycle.sdk.document import Resource
from lifecycle.sdk.kind import DELEGATE_TO


@pytest.mark.soak
def test_the_way_back_of_a_new_node_shows_what_a_person_has_set_and_not_what_a_controller_has(kubernetes, monkeypatch):
    monkeypatch.setattr(probe, "control_plane_state", lambda: "present")
    monkeypatch.setattr(probe, "output_of", lambda argv: kubernetes.kubectl(*argv[2:]))
    way_back = Resource(None, {DELEGATE_TO: "head"})

    def observed():
        readings = probe.read_kubernetes({"node/marked": KIND.scan_request(way_back)}, False)
        return KIND.observed(way_back, readings["node/marked"])

    # With a label, as a kubelet makes it. The server tracks no managers for an object that began with no fields.
    metadata = {"name": "marked", "labels": {"kubernetes.io/os": "linux"}}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"nodeInfo": {"kubeletVersion": "v1"}}}
    kubernetes.create(node, "--validate=false", "--field-manager=kubelet")
    kubernetes.kubectl("label", "--field-manager=nfd-master", "node", "marked", "feature=found")
    assert observed() == {"registered": True}
    kubernetes.kubectl("label", "node", "marked", "team=vision")
    kubernetes.kubectl("taint", "node", "marked", "reserved=yes:NoSchedule")
    assert observed() == {"registered": True, "set_by_hand": ["label team", "taint reserved"]}
    kubernetes.kubectl("delete", "node", "marked")
