"""The API's safeguards, through its public names."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from lifecycle import api
from lifecycle.cli.run_output import show_plan
from lifecycle.cli.terminal import Terminal
from lifecycle.report.lines import Line


def test_a_plan_is_applied_and_rolled_back_from_a_thread_in_silence(cluster, capfd, monkeypatch):
    events = []
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("a signal handler was installed"))

    def work():
        with api.open_site(cluster.root, catalog=cluster.catalog(), on_event=events.append) as site:
            plan = site.plan(limit="n[1-2]")
            assert ([step.target for step in plan.steps], cluster.written_to()) == (["n1", "n2"], set())
            result = site.apply(plan)
            assert (result.succeeded, result.run, cluster.values("motd")) == (True, 1, ["v1", "v1", "old", "old"])
            assert site.rollback().succeeded
            return [(run.id, run.status) for run in site.runs()]

    with ThreadPoolExecutor() as pool:
        assert pool.submit(work).result() == [(1, api.RunStatus.ROLLED_BACK)]
    assert cluster.values("motd") == ["old"] * 4
    assert {"apply", "restore"} <= {event.activity for event in events}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("out", [None, "plan.json", "plan.md"])
@pytest.mark.parametrize(
    "change",
    [
        lambda cluster: cluster.nodes["n2"].config.update(motd="a fix"),
        lambda cluster: cluster.declare(config={"all": {"motd": "v2"}}),
        lambda cluster: cluster.hold("n2"),
    ],
)
def test_a_plan_that_does_not_hold_any_more_is_refused(site, cluster, tmp_path, out, change):
    path = out and tmp_path / out
    plan = site.plan(out=path)
    change(cluster)
    with pytest.raises(api.StalePlanError, match="Nothing was changed") as stale:
        site.apply(path or plan)
    assert str(stale.value).startswith(f"the plan in {path} is void" if path else "the plan is void")
    assert not cluster.written_to()


def test_editing_a_plan_object_does_not_change_what_is_applied(site, cluster):
    plan = site.plan(limit="n1")
    plan.results.extend(site.plan(limit="n2").results)
    assert site.apply(plan).succeeded
    assert cluster.written_to() == {"n1"}
    with pytest.raises(api.LifecycleError, match="only to be read"):
        site.apply(site.plan(only_to_read=True))


def test_a_second_apply_reads_the_files_again_and_needs_its_own_consent(site, cluster):
    assert site.apply(consent=api.Consent(overwrite_drift=True)).succeeded
    cluster.declare(config={"all": {"motd": "v2"}})
    cluster.nodes["n3"].config["motd"] = "a fix"
    assert site.drift().has_findings
    with pytest.raises(api.RefusedError) as refusal:
        site.apply()
    assert "--overwrite-drift" in refusal.value.reasons[0]
    assert cluster.values("motd") == ["v1", "v1", "a fix", "v1"]
    assert site.apply(consent=api.Consent(overwrite_drift=True)).run == 2
    assert (cluster.values("motd"), site.verify().passed) == (["v2"] * 4, True)


def test_a_single_string_is_one_name(site, cluster):
    assert {step.stage for step in site.plan(stages="config").steps} == {"config"}
    assert list(site.drift(stages="config", formats="json").documents) == ["json"]
    assert site.drift_history(stages="config").episodes
    assert not site.verify(stages="config").passed
    with pytest.raises(api.LifecycleError, match="there is no stage ''"):
        site.apply(stages="")
    assert not cluster.written_to()
    consent = api.Consent(irreversible_on="n10", wipe="n12")
    assert (consent.irreversible_on, consent.wipe) == ({"n10"}, {"n12"})


def test_consent_to_wipe_names_nodes_and_not_groups(site):
    with pytest.raises(api.LifecycleError, match="not a group"):
        site.apply(consent=api.Consent(wipe=frozenset(["all"])))


def test_the_question_is_asked_under_the_lock_and_no_means_no(site, cluster):
    def refuse(question):
        assert (question.text, len(question.subject.steps)) == ("Apply this plan?", 4)
        with pytest.raises(api.LockedError):
            api.open_site(cluster.root, catalog=cluster.catalog()).apply()
        return False

    with pytest.raises(api.NotConfirmedError):
        site.apply(confirm=refuse)
    assert (cluster.written_to(), site.runs()) == (set(), [])
    assert [action for _, action, _ in cluster.calls].count("observe") == 1


def test_a_failed_run_is_a_result(site, cluster):
    cluster.when("apply", "n1", lambda: "disk full")
    result = site.apply()
    assert (result.succeeded, result.status) == (False, api.RunStatus.ROLLED_BACK)
    assert "disk full" in result.text()


def test_a_stopped_run_blocks_the_next_until_it_is_resumed(site, cluster):
    cluster.when("apply", "n1", site.request_stop)
    with pytest.raises(api.RunInterruptedError):
        site.apply()
    with pytest.raises(api.UnfinishedRunError, match="run 1 is interrupted"):
        site.apply()
    assert site.resume().succeeded
    assert cluster.values("motd") == ["v1"] * 4


def test_a_rollback_does_not_overwrite_later_work_unless_it_is_forced(site, cluster):
    site.apply()
    cluster.nodes["n1"].config["motd"] = "a fix"
    with pytest.raises(api.HarmfulRollbackError, match="--force"):
        site.rollback()
    assert cluster.values("motd") == ["a fix", "v1", "v1", "v1"]
    assert site.rollback(force=True).succeeded


def test_a_hold_keeps_a_node_out_until_it_is_released(site, cluster):
    assert [hold.target for hold in site.hold("n2", reason="fan")] == ["n2"]
    site.apply()
    assert cluster.values("motd") == ["v1", "old", "v1", "v1"]
    assert (len(site.release("n2")[0]), site.holds()) == (1, [])


def test_an_error_after_a_change_is_told_apart_from_one_before(cluster, monkeypatch):
    cluster.has_scheduler = True
    site = api.open_site(cluster.root, catalog=cluster.catalog())
    site.apply()

    def fail():
        raise OSError("the disk is full")

    cluster.when("observe", "n1", fail)
    with pytest.raises(OSError, match="the disk is full"):
        site.apply()
    monkeypatch.setattr("lifecycle.state.store.Store.change_holds", lambda *_, **__: fail())
    with pytest.raises(api.ChangesBegunError, match="the disk is full") as error:
        site.retire("n1")
    assert (error.value.changes["drain"], type(error.value.error)) == (["n1"], OSError)


def test_a_broken_event_callback_fails_no_run(cluster):
    assert api.open_site(cluster.root, catalog=cluster.catalog(), on_event=lambda _: 1 / 0).apply().succeeded


def test_a_closed_site_refuses_calls(site):
    site.close()
    with pytest.raises(api.LifecycleError, match="closed"):
        site.plan()


def test_every_public_name_exists_and_importing_loads_no_large_library():
    assert all(getattr(api, name) for name in api.__all__)
    code = "import sys, lifecycle.api; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "sqlalchemy", "asyncssh", "rich", "typer"}.intersection(loaded)


def test_an_apply_for_a_program_renders_no_plan(cluster, site, monkeypatch, capsys):
    monkeypatch.setattr("lifecycle.report.text.plan_lines", lambda *_: [Line("the plan")])
    plan = site.plan()
    show_plan(Terminal(as_json=False), plan, all_diffs=False)
    assert capsys.readouterr().out == "the plan\n"
    monkeypatch.setattr("lifecycle.report.text.plan_lines", lambda *_: pytest.fail("nobody reads this"))
    assert site.apply(on_plan=partial(show_plan, Terminal(as_json=True), all_diffs=False)).succeeded
