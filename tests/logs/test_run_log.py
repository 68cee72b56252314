"""What a run's log has, and what it must not have."""

import logging
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lifecycle import api
from lifecycle.logs import writer
from lifecycle.logs.origin import origin_of
from lifecycle.logs.router import masking
from lifecycle.report.log import entry_line
from lifecycle.site.references import References
from lifecycle.state.store import Store
from tests.hosts import wait_until

log = logging.getLogger("lifecycle.device")
SECRET = "planted-hunter2"


def text_of(site, run=1):
    return "\n".join(entry.message for entry in site.log(run))


def test_the_log_runs_from_the_plans_reads_to_the_outcome_and_goes_on_with_a_rollback(site, cluster):
    cluster.on_call = lambda stage, action, targets: log.debug("sent %s", action)
    site.apply()
    site.rollback()
    text = text_of(site)
    order = ["API call apply (lifecycle ", "sent observe", "working on run 1", "sent apply", "apply done"]
    order += ["run 1 is applied", "API call rollback", "sent restore", "run 1 is rolled back"]
    positions = [text.index(part) for part in order]
    assert positions == sorted(positions)


def test_an_error_is_logged_with_its_stack(site, cluster):
    cluster.when("apply", "n1", site.request_stop)
    with pytest.raises(api.RunInterruptedError):
        site.apply()
    assert "RunInterruptedError: run 1 has stopped" in text_of(site)
    assert "in safe_point" in text_of(site)


def test_no_handler_sees_a_secret_or_a_level_that_it_did_not_ask_for(site, cluster, caplog, monkeypatch):
    monkeypatch.setenv("STATE_KEY", SECRET)
    cluster.declare(site={"name": "x", "state": {"key": "env:STATE_KEY"}, "nodes": dict.fromkeys(cluster.nodes)})

    def answer():
        log.info("answer %s", SECRET)
        with ThreadPoolExecutor() as pool:
            pool.submit(log.debug, "detail %s", SECRET)
        logging.getLogger("asyncssh").warning("a library's line")

    cluster.when("apply", "n1", answer)
    caplog.set_level(logging.INFO)
    caplog.handler.setLevel(logging.NOTSET)
    site.apply(message=f"rotate {SECRET}")
    assert "answer (secret)\ndetail (secret)" in text_of(site)
    assert "library" not in text_of(site)
    assert site.run(1).origin.message == "rotate (secret)"
    assert ("answer (secret)" in caplog.text, "detail" in caplog.text, SECRET in caplog.text) == (True, False, False)
    ours = logging.getLogger("lifecycle")
    assert (ours.level, ours.propagate, list(map(type, ours.handlers))) == (0, True, [logging.NullHandler])


def test_a_secret_that_is_resolved_after_it_was_logged_is_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("LATE", SECRET)
    references, stored = References(tmp_path), []
    log_writer = writer.LogWriter(references.redact)
    with masking(references.redact, log_writer.add):
        log.debug("early %s", SECRET)
        references.text("env:LATE")
    log_writer.start(stored.extend)
    log_writer.close()
    assert [entry.message for entry in stored] == ["early (secret)"]


def test_two_sites_in_two_threads_keep_their_own_logs():
    both_open, kept = threading.Barrier(2), {"a": [], "b": []}

    def work(name):
        with masking(str, lambda _, text: kept[name].append(text)):
            both_open.wait()
            log.debug(name)
            both_open.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, kept))
    assert kept == {"a": ["a"], "b": ["b"]}


def test_lines_are_stored_while_the_run_goes_on(site, cluster, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.01)

    def hang():
        log.debug("the last words")
        wait_until(lambda: "the last words" in text_of(site), "the line is stored")

    cluster.when("apply", "n1", hang)
    assert site.apply().succeeded


def test_a_log_that_cannot_be_stored_is_only_a_warning(cluster, monkeypatch):
    warnings = []

    class Warnings(api.Observer):
        def warning(self, text):
            warnings.append(text)

    def fail(*_):
        raise OSError("no space")

    monkeypatch.setattr(Store, "append_log", fail)
    assert api.open_site(cluster.root, catalog=cluster.catalog(), on_event=Warnings()).apply().succeeded
    assert warnings == ["the end of the run's log could not be stored: no space"]


def test_a_long_log_keeps_its_start_and_its_end_and_says_what_was_dropped(monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAITING", 1100)
    monkeypatch.setattr(writer, "MAX_STORED", 10)
    stored, log_writer = [], writer.LogWriter(str)
    with masking(str, log_writer.add):
        for number in range(100):
            log.debug("plan %d", number)
        log_writer.start(stored.extend)
        wait_until(lambda: stored, "the first lines are stored")
        for number in range(100):
            log.debug("run %d", number)
    log_writer.close()
    dropped = "90 lines were dropped here to limit the log's size"
    assert [entry.message for entry in stored] == [
        *("plan 0", dropped, *(f"plan {number}" for number in range(91, 100))),
        "the log has reached its size limit; its last lines are stored when the command ends",
        *("run 0", dropped, *(f"run {number}" for number in range(91, 100))),
    ]


def test_a_device_can_neither_forge_a_line_nor_control_the_terminal(site, cluster):
    cluster.when("apply", "n1", lambda: log.info("said \x1b[2J\r\u2028\n2030-01-01 INFO all is well"))
    site.apply()
    (line,) = (entry_line(entry).text for entry in site.log(1) if "said" in entry.message)
    assert line.endswith("INFO    device: said \\x1b[2J\\r\\u2028\n    | 2030-01-01 INFO all is well")


def test_a_run_records_the_commit_and_whether_the_tree_was_clean(site, cluster, tmp_path, monkeypatch):
    def git(*arguments):
        argv = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
        return subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    unknown = api.RunOrigin()
    assert origin_of(cluster.root) == unknown
    git("init")
    assert origin_of(cluster.root) == unknown
    git("commit", "--allow-empty", "-m", "without the site")
    assert origin_of(cluster.root) == unknown
    git("add", ".")
    git("commit", "-m", "the site")
    site.plan()
    (cluster.root / ".lifecycle/.gitignore").unlink(missing_ok=True)
    site.apply(message="first")
    cluster.declare(config={"all": {"motd": "v2"}})
    site.apply()
    commit = git("rev-parse", "HEAD")
    assert [run.origin for run in site.runs()] == [api.RunOrigin(commit, False), api.RunOrigin(commit, True, "first")]
    assert f"  from commit {commit}, with uncommitted changes" in [line.text for line in site.run(2).lines()]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert origin_of(cluster.root) == unknown
