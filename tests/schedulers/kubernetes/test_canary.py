"""How a canary pod's status becomes a verdict."""

from types import SimpleNamespace

import pytest

from lifecycle.schedulers.kubernetes.canary import run_pods
from lifecycle.sdk.scheduler import Canary


@pytest.mark.parametrize(
    ("status", "failure"),
    [
        ({"phase": "Succeeded"}, None),
        ({"phase": "Failed", "reason": "Evicted"}, "Evicted"),
        ({"phase": "Failed"}, "its pod failed"),
        ({"phase": "Pending"}, "did not finish within 0 s"),
    ],
)
def test_only_a_pod_that_has_succeeded_has_no_failure(status, failure):
    pod = {"metadata": {"name": "canary"}, "status": status}
    api = SimpleNamespace(request=lambda *_: pod, each=lambda *_, **__: [pod])
    assert run_pods(api, {"n1": "n1"}, Canary("true", 0, 0, "busybox"), "lifecycle run 1") == {"n1": failure}
