import contextlib
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from lifecycle.access import bmc as bmc_module
from lifecycle.access import power
from lifecycle.access.bmc import UnresponsiveError
from lifecycle.access.power import power_cycle, power_on, power_state, restart
from lifecycle.access.redfish import cache, channel, client, session
from lifecycle.errors import TargetError
from tests.access.redfish import MockBmc
from tests.stages.hardware.bmcs import (
    ROOT,
    LoopbackBmc,
    collection,
    connected,
    link,
    on,
    refusal,
    site_with,
    small_server,
)

SYSTEM = f"{ROOT}/Systems/1"
EXPANDING = {"ProtocolFeaturesSupported": {"ExpandQuery": {"NoLinks": True, "Levels": True}}}


def model(redfish):
    return redfish.host()["Model"]


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def answer_with(bmc, path, *answers):
    waiting = list(answers)
    bmc.intercept = lambda _, asked: waiting.pop(0) if asked == path and waiting else None


def test_threads_share_one_login_take_turns_and_leave_no_socket(bmc, access):
    busy, overlaps = threading.Lock(), []

    def slowly(*_):
        if not busy.acquire(blocking=False):
            return overlaps.append(True)
        time.sleep(0.01)
        return busy.release()

    bmc.intercept = slowly
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: on(access, model), range(8))) == {"G2"}
    assert (bmc.logins, len(bmc.sessions), overlaps) == (1, 1, [])
    assert eventually(lambda: not bmc.connections)
    access.close()
    assert not bmc.sessions
    assert (on(access, model), bmc.logins) == ("G2", 2)


def test_an_expired_session_is_renewed_once(bmc, access):
    on(access, model)
    bmc.sessions.clear()
    assert (on(access, model), bmc.logins) == ("G2", 2)
    bmc.intercept = lambda _, path: (401, None, {}) if path == SYSTEM else None
    for _ in range(3):
        with pytest.raises(TargetError, match="login was refused"):
            on(access, model)
    access.close()
    assert (bmc.logins, bmc.sessions) == (3, set())


@pytest.mark.parametrize("links", [{"Sessions": link("Sessions")}, {}], ids=["session", "basic"])
def test_a_refused_password_is_not_tried_again_for_a_long_while(bmc, access, monkeypatch, links):
    bmc[ROOT]["Links"] = links
    right, bmc.password = bmc.password, "another"
    for _ in range(3):
        with pytest.raises(TargetError, match="login was refused"):
            on(access, model)
        access.close()
    assert bmc.refusals == 1
    bmc.password = right
    monkeypatch.setattr(bmc_module, "REFUSAL_SECONDS", 0)
    assert on(access, model) == "G2"


def test_a_refusal_is_told_from_a_bmc_that_is_out_of_sessions(bmc, access):
    def error(message):
        return 400, {"error": {"@Message.ExtendedInfo": [{"MessageId": message}]}}, {}

    answer_with(bmc, f"{ROOT}/Sessions", error("Base.1.0.SessionLimitExceeded"), error("X.UnauthorizedLoginAttempt"))
    assert (on(access, model), bmc.logins) == ("G2", 0)
    access.close()
    with pytest.raises(TargetError, match="login was refused"):
        on(access, model)


@pytest.mark.parametrize(
    "answer",
    [
        refusal(401, "Base.1.0.GeneralError", "Basic Authentication required but no Authorization header provided"),
        refusal(400, "Base.1.0.GeneralError", "Session authentication is not supported."),
        refusal(403, "Base.1.8.InsufficientPrivilege"),
        (201, {}, {"X-Auth-Token": "one that it does not take"}),
    ],
    ids=["asks for basic", "no sessions", "forbidden", "useless token"],
)
def test_a_bmc_that_refuses_sessions_and_not_the_password_gets_basic_authentication(bmc, access, answer):
    bmc.intercept = lambda method, _: answer if method == "POST" else None
    assert on(access, model) == "G2"
    access.close()
    bmc.password = "another"
    for _ in range(3):
        with pytest.raises(TargetError, match="login was refused"):
            on(access, model)
        access.close()
    assert bmc.refusals == 1


def test_a_bmc_that_refuses_a_password_with_403_is_not_sent_it_with_every_request(bmc, access):
    bmc.intercept = lambda _, path: None if path == f"{ROOT}/" else (403, None, {})
    for _ in range(3):
        with pytest.raises(TargetError, match="login was refused"):
            on(access, model)
        access.close()
    assert bmc.statuses == [200, 403, 403]


def site_with_basic_authentication(folder, bmc):
    site, file = site_with(folder, bmc), folder / "inventory/site.yaml"
    file.write_text(file.read_text().replace('"user"', '"auth": "basic", "user"'))
    return site


def test_a_refusal_that_may_be_of_the_password_names_the_setting_that_skips_sessions(tmp_path, bmc):
    bmc.intercept = lambda method, _: (401, None, {"WWW-Authenticate": "Basic"}) if method == "POST" else None
    assert "`auth: basic`" in site_with(tmp_path, bmc).run("facts", "--json", code=2).json["results"][0]["reason"]
    assert bmc.statuses == [200, 401]
    site = site_with_basic_authentication(tmp_path, bmc)
    assert site.run("facts", "--json").json["results"][0]["facts"]["model"] == "G2"
    site.environment["BMC_PASSWORD"] = "a wrong one"
    assert "login was refused" in site.run("facts", "--json", code=2).json["results"][0]["reason"]
    assert (bmc.refusals, bmc.requests.count(("POST", f"{ROOT}/Sessions"))) == (1, 1)


def test_basic_authentication_sends_nothing_to_a_bmc_that_is_not_trusted(tmp_path):
    with MockBmc(tmp_path) as bmc:
        ran = site_with_basic_authentication(tmp_path, bmc).run("facts", "--json", code=2)
        assert "not signed or pinned" in ran.json["results"][0]["reason"]
        assert bmc.requests == []


def test_reads_are_retried_within_bounds_and_actions_never(bmc, access, monkeypatch):
    monkeypatch.setattr(session, "LONGEST_PAUSE", 0.01)
    answer_with(bmc, SYSTEM, (429, None, {"Retry-After": "3600"}), (503, None, {}))
    assert on(access, model) == "G2"
    assert bmc.statuses[-3:] == [429, 503, 200]
    answer_with(bmc, SYSTEM, *[(500, {"error": {"message": "Try\nlater."}}, {})] * 9)
    with pytest.raises(TargetError, match=r"HTTP 500 \(Try later.\)"):
        on(access, model)
    assert bmc.statuses.count(500) == 3
    reset = f"{SYSTEM}/Actions/ComputerSystem.Reset"
    answer_with(bmc, reset, (503, None, {}))
    with pytest.raises(TargetError, match="HTTP 503"):
        on(access, restart)
    assert bmc.requests.count(("POST", reset)) == 1


def test_a_bmc_that_fails_at_everything_is_left_alone(bmc, access):
    bmc["P"] = {"Members": [link(f"P/{number}") for number in range(100)]}
    bmc.intercept = lambda _, path: (503, None, {}) if "/P/" in path else None
    with pytest.raises(TargetError, match="keeps failing"):
        on(access, lambda redfish: redfish.listing(link("P")))
    assert bmc.statuses.count(503) == 3 * client.MAX_FAILURES


@pytest.mark.parametrize(("expand", "requests"), [("honour", 2), ("ignore", 8), ("refuse", 9)])
def test_expand_saves_requests_where_it_works(tmp_path, expand, requests):
    more = collection("A", {n: {"Size": 1} for n in "abc"}) | collection("B", {n: {"Size": 2} for n in "abc"})
    with LoopbackBmc(small_server(more, root=EXPANDING), expand=expand) as bmc, connected(tmp_path, bmc) as access:
        sizes = on(access, lambda redfish: [part["Size"] for name in "ABA" for part in redfish.members(link(name))])
        assert (sizes, len(bmc.requests) - 2) == ([1, 1, 1, 2, 2, 2, 1, 1, 1], requests)


def test_what_has_not_changed_is_not_sent_again_within_the_caches_bounds(bmc, access, monkeypatch):
    def status():
        return on(access, model), bmc.statuses[-1]

    assert [status(), status()] == [("G2", 200), ("G2", 304)]
    bmc[SYSTEM]["Model"] = "G3"
    assert [status(), status()] == [("G3", 200), ("G3", 304)]
    assert (on(access, power_state), bmc.statuses[-1]) == ("On", 200)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "MAX_SECONDS", 0)
        patch.setattr(cache, "MAX_BYTES", 100)
        assert status() == ("G3", 200)
    assert [status(), status()] == [("G3", 200), ("G3", 304)]


def test_endless_pages_and_huge_bodies_end_in_an_error(bmc, access, monkeypatch):
    def page(_, path):
        number = len(bmc.requests)
        return (200, {"Members": [], "Members@odata.nextLink": f"{ROOT}/P?{number}"}, {}) if "/P" in path else None

    bmc.intercept = page
    with pytest.raises(TargetError, match="more than 100 pages"):
        on(access, lambda redfish: redfish.members(link("P")))
    monkeypatch.setattr(client, "MAX_REQUESTS", 5)
    with pytest.raises(TargetError, match="after 5 requests"):
        on(access, lambda redfish: redfish.members(link("P")))
    monkeypatch.setattr(channel, "MAX_BODY", 10_000)
    bmc[SYSTEM]["Model"] = "G" * 20_000
    with pytest.raises(TargetError, match="larger than"):
        on(access, model)


def test_a_redirect_is_followed_only_on_the_bmc_itself(bmc, access):
    with LoopbackBmc(small_server()) as other:
        answer_with(bmc, SYSTEM, (308, None, {"Location": f"{other.url}{SYSTEM}/"}))
        assert (on(access, model), other.requests) == ("G2", [])


def test_a_kept_connection_that_the_bmc_has_closed_is_not_silence(bmc, access):
    def work(redfish):
        redfish.host()
        for connection in list(bmc.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        return power_state(redfish)

    assert on(access, work) == "On"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_silent_bmc_costs_a_scan_one_timeout(tmp_path, scheme):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        bmc = SimpleNamespace(url=f"{scheme}://127.0.0.1:{mute.getsockname()[1]}")
        with connected(tmp_path, bmc, ssh={"timeout": "1s"}) as access, access.transport.scanning():
            for _ in range(3):
                with pytest.raises(UnresponsiveError, match="no answer within"):
                    on(access, model)
        mute.setblocking(False)
        mute.accept()[0].close()
        with pytest.raises(BlockingIOError):
            mute.accept()


def test_a_bmc_that_dies_is_silent_and_not_a_server_without_parts(bmc, access):
    def work(redfish):
        redfish.host()
        bmc.stop()
        return redfish.listing([link("Chassis/1")])

    with pytest.raises(UnresponsiveError, match="refused"):
        on(access, work)


def test_logouts_go_side_by_side_and_do_not_wait_for_a_hung_bmc(tmp_path, monkeypatch):
    monkeypatch.setattr(bmc_module, "CLOSING_SECONDS", 2)
    monkeypatch.setattr(session, "LOGOUT_SECONDS", 60)
    with contextlib.ExitStack() as stack:
        hung, *others = servers = [stack.enter_context(LoopbackBmc(small_server())) for _ in range(4)]
        access = stack.enter_context(connected(tmp_path, *servers))
        access.each(["n1", "n2", "n3", "n4"], lambda _, redfish: model(redfish))
        together, released = threading.Barrier(3, timeout=5), threading.Event()
        stack.callback(released.set)
        hung.intercept = lambda *_: released.wait(30) and None
        for server in others:
            server.intercept = lambda *_: together.wait() * 0 or None
        access.close()
        assert [len(server.sessions) for server in servers] == [1, 0, 0, 0]


def test_ctrl_c_stops_a_reading_and_the_session_is_still_closed(bmc, access):
    for path, body in collection("P", {str(number): {} for number in range(500)}).items():
        bmc[path] = body

    def interrupt(_, path):
        if path.endswith("/P/1"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.02)

    bmc.intercept = interrupt
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            on(access, lambda redfish: redfish.members(link("P")))
    finally:
        signal.signal(signal.SIGINT, before)
    access.close()
    assert not bmc.sessions
    assert len(bmc.requests) < 250


def test_a_login_that_is_under_way_at_the_end_is_logged_out_too(bmc, access):
    logging_in = threading.Event()
    bmc.intercept = lambda method, _: (logging_in.set() or time.sleep(0.3)) if method == "POST" else None
    with ThreadPoolExecutor() as threads:
        work = threads.submit(on, access, model)
        assert logging_in.wait(10)
        access.close()
        assert "the command is ending" in str(work.exception())
    assert (bmc.logins, bmc.sessions) == (1, set())


@pytest.mark.parametrize(
    ("state", "allowed", "resets"),
    [
        ("On", ["On", "ForceRestart", "GracefulRestart"], ["GracefulRestart"]),
        ("On", ["On", "ForceRestart", "GracefulShutdown"], ["GracefulShutdown", "On"]),
        ("On", ["On", "ForceOff", "ForceRestart"], ["ForceRestart"]),
        ("On", ["ForceOn", "ForceOff"], ["ForceOff", "ForceOn"]),
        ("Off", ["On", "GracefulRestart"], ["On"]),
    ],
)
def test_a_restart_is_as_gentle_as_the_bmc_allows(bmc, access, state, allowed, resets):
    action = bmc[SYSTEM]["Actions"]["#ComputerSystem.Reset"]
    del action["ResetType@Redfish.AllowableValues"]
    action["@Redfish.ActionInfo"] = f"{ROOT}/Info"
    bmc["Info"] = {"Parameters": [{"Name": "ResetType", "AllowableValues": allowed}]}
    bmc[SYSTEM]["PowerState"] = state
    on(access, restart)
    assert bmc.resets == resets


def test_power_that_does_not_follow_is_a_failure(bmc, access, monkeypatch):
    monkeypatch.setattr(power, "POWER_SECONDS", 0)
    on(access, power_on)
    on(access, power_cycle)
    assert bmc.resets == ["ForceOff", "On"]
    bmc.intercept = lambda method, _: (204, None, {}) if method == "POST" else None
    with pytest.raises(TargetError, match="still on"):
        on(access, power_cycle)
    bmc[SYSTEM]["PowerState"] = "Off"
    with pytest.raises(TargetError, match="is not on"):
        on(access, power_on)
