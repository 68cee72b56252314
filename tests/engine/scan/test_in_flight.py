import pytest

from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from tests.engine.fakes import Crash


@pytest.mark.parametrize("fails", [False, True])
def test_a_scan_at_any_moment_of_a_run_reports_the_hand_edit_and_nothing_else(cluster, fails):
    cluster.declare(image={"all": {"root": "v1"}}, config={"all": {"motd": "a", "issue": "a"}})
    cluster.apply()
    cluster.nodes["n4"].config["motd"] = "mine"
    cluster.nodes["n1"].slots["v2"] = {"motd": "from the image"}
    cluster.declare(image={"all": {"root": "v1"}, "n1": {"root": "v2"}}, rollout={"rollback": "run"})
    cluster.declare(config={"all": {"motd": "a", "issue": "a"}, "n[1-3]": {"motd": "b", "issue": "b"}})
    cluster.healthy = lambda name: not (fails and name == "n3")
    found, in_flight = [], set()

    def scan_now(*_):
        cluster.on_call = lambda *_: None
        with open_workspace(cluster.root, cluster.catalog(), Events()) as workspace:
            results = scan(workspace, select_in_use(workspace))
        found.append([result.target for result in results if result.is_finding])
        in_flight.update(result.target for result in results if result.in_flight)
        cluster.on_call = scan_now

    cluster.on_call = scan_now
    assert cluster.apply(limit="n[1-3]").status == ("rolled_back" if fails else "applied")
    assert found == [["n4"]] * len(found)
    assert in_flight == {"n1", "n2", "n3"}


def test_a_run_that_starts_and_ends_during_the_scan_is_not_drift(applied):
    applied.declare(config={"all": {"motd": "v2"}})
    applied.apply()

    def roll_back_meanwhile(*_):
        applied.on_call = lambda *_: None
        applied.rollback()

    applied.on_call = roll_back_meanwhile
    assert not any(result.is_finding for result in applied.scan())


def test_what_a_dead_run_left_is_not_hidden(applied):
    def crash(stage, action, targets):
        if action == "apply":
            raise Crash

    applied.on_call = crash
    applied.declare(config={"all": {"motd": "v2"}})
    with pytest.raises(Crash):
        applied.apply()
    applied.nodes["n1"].config["motd"] = "half"
    assert applied.causes()["n1", "motd"] == "drift"
