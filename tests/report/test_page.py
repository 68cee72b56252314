import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from lifecycle.report.page.render import render_page
from lifecycle.report.rollout_view import Progress
from lifecycle.state.rows import RunStatus
from tests.browser import browser_page, chromium  # noqa: F401
from tests.report import overviews
from tests.report.overviews import ago, lab, troubled_lab

pytestmark = pytest.mark.chromium

MARKUP = "</script><!--<script>alert(1)</script><img src=//127.0.0.1:1/x onerror=alert(1)>\"'`&lt;$script ${x}"


@pytest.fixture
def page(browser_page):  # noqa: F811
    return browser_page


@pytest.fixture
def show(page, tmp_path):
    def show(overview):
        (path := tmp_path / "page.html").write_text(render_page(overview), encoding="utf-8")
        page.goto(path.as_uri())

    return show


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        data = json.dumps(self.server.overview)
        etag = f'"{hashlib.sha256(data.encode()).hexdigest()}"'
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'ana:secret').decode()}":
            self.answer(401, "", {"WWW-Authenticate": 'Basic realm="lifecycle"'})
        elif self.path == "/ops/":
            self.answer(200, render_page(self.server.overview), {"Content-Type": "text/html"})
        elif self.server.fault:
            self.server.fault(self)
        elif self.path == "/ops/overview.json":
            is_same = self.headers["If-None-Match"] == etag
            self.answer(304 if is_same else 200, "" if is_same else data, {"ETag": etag})

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(page):
    """Behind a login and under a path, as behind a proxy."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def serve(overview):
        server.overview, server.fault = overview | {"live": True}, None
        page.clock.install()
        page.goto(f"http://ana:secret@127.0.0.1:{server.server_port}/ops/")
        return server

    yield serve
    page.close()
    server.shutdown()
    server.server_close()


def skip_to_next_poll(page):
    page.clock.fast_forward(2000)


def verdict(page):
    return page.get_attribute("#verdict", "data-level"), page.text_content("#verdict h1")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def with_first_stage(**values):
    overview = lab()
    overview["stages"][0] |= values
    return overview


def test_it_says_what_is_wrong_and_where(page, show):
    show(troubled_lab())
    assert verdict(page) == ("bad", "2 devices have drifted")
    assert "leaf1 (fabric), gpu03 (day2)" in page.text_content("#verdict")
    assert "Snapshot of" in page.text_content("#freshness")
    assert page.text_content('#fabric [data-device="leaf1"][data-state="drift"] text') == "! leaf1"
    assert page.text_content('#racks [data-device="gpu04"][data-state="pending"]') == "+gpu04"
    assert "nornir" in page.text_content('[data-stage="fabric"]')
    assert "temperature passed" in page.text_content('[data-wave="2"][data-state="awaiting_approval"]')
    assert page.locator(".field").all_text_contents()[:4] == [
        "not declaredneighbor swp33 shutdown",
        "missingbfd",
        "mode0600 expected 0644",
        "contentsha256:a9a9a9a9a9a9… expected sha256:3f3f3f3f3f3f…",
    ]
    assert page.is_hidden("#outliers")
    page.set_viewport_size({"width": 360, "height": 700})
    assert not overflows(page)


def test_it_is_green_only_when_it_knows(page, show):
    def cell_colour():
        return page.eval_on_selector("#racks .cell", "cell => getComputedStyle(cell).color")

    show(lab())
    assert verdict(page) == ("good", "Everything is in sync")
    green = cell_colour()
    for title, overview in {
        "Nothing has been scanned yet": lab(scanned=False),
        "Not everything has been scanned": with_first_stage(counts={"in_sync": 4, "unscanned": 1}),
        "The last scan failed": with_first_stage(error="no route"),
        "Scans are out of date": with_first_stage(next_scan=ago(30)),
        "This snapshot is 3 h old": lab(generated=ago(200)),
    }.items():
        show(overview)
        assert verdict(page) == ("unknown", title)
        assert cell_colour() != green
        assert "not everything has been read" in page.text_content("#differences")
    show(overviews.overview([]))
    assert verdict(page) == ("unknown", "Nothing is being watched")


def test_a_device_or_a_filter_narrows_differences_and_history(page, show):
    def counts():
        return page.locator(".difference").count(), page.locator("#history tbody tr").count()

    show(troubled_lab())
    page.click('#fabric [data-device="leaf1"]')
    assert counts() == (1, 1)
    assert page.get_attribute("#fabric .chosen", "d").count("M") == 6
    page.keyboard.press("Escape")
    assert counts() == (3, 5)
    page.keyboard.press("/")
    page.keyboard.type("r2 motd")
    assert counts() == (1, 2)
    assert page.locator("#racks .cell:not(.dim)").all_text_contents() == ["!gpu03"]
    page.click(".difference summary")
    expect(page.locator(".difference li")).to_contain_text(["still open", "repaired by run 5"])


@pytest.mark.parametrize("text", [MARKUP, "__proto__", "constructor", "W" * 5000], ids=lambda text: text[:9])
def test_text_from_devices_stays_text(page, show, text):
    show(overviews.hostile(text))
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    page.click('#racks .cell[data-state="drift"]')
    assert page.get_attribute('#racks [aria-pressed="true"]', "data-device") == text
    assert page.locator(".difference").count() == 2
    page.keyboard.press("Escape")
    for part in (
        "site",
        "verdict",
        "notices",
        "racks",
        "fabric",
        "rollout",
        "stages",
        "differences",
        "unread",
        "holds",
    ):
        assert text[:40] in page.text_content(f"#{part}"), part
    assert all(text[:40] in page.text_content(part) for part in ("#outliers", "#history"))
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert not overflows(page)


def test_values_that_look_alike_are_told_apart(page, show):
    fields = [("a", 1, "1"), ("b", 2**64 - 1, 2**64 - 2), ("c", 0.5, float("nan")), ("d", "on", "\u202eno")]
    show(lab(differences=[overviews.difference("day2", ["a", "b"], ["head"], *fields, (None, {"a": 1}, None))]))
    assert page.locator(".field").all_text_contents() == [
        'a"1" expected 1',
        f"b{2**64 - 2} expected {2**64 - 1}",
        "cNaN expected 0.5",
        "d\\u202eno expected on",
        "resourceis missing",
    ]


def test_the_policy_lets_no_other_script_run(page, tmp_path):
    page.expected_errors.append("Content Security Policy")
    (path := tmp_path / "page.html").write_text(render_page(lab()) + "<script>window.ran = true</script>", "utf-8")
    page.goto(path.as_uri())
    assert (verdict(page)[0], page.evaluate("window.ran")) == ("good", None)


def test_1024_nodes_fit_a_screen_and_are_one_tab_stop(page, show):
    show(overviews.large())
    assert page.locator("#racks .cell").count() == 1024
    assert page.locator("#racks").bounding_box()["height"] < page.viewport_size["height"]
    assert (page.locator("#fabric [data-device]").count(), page.locator('[data-bundle="32"]').count()) == (272, 32)
    assert (page.locator(".difference").count(), page.locator("[data-wave]").count()) == (15, 8)
    assert page.is_visible('[data-wave="30"]')
    page.click("#differences > .more")
    assert page.locator(".difference").count() == 42

    page.focus("#racks .cell")
    for key in ("ArrowDown", "ArrowRight", "Enter", "Tab"):
        page.keyboard.press(key)
    assert page.text_content("#selection strong") == "gpu0010"
    assert page.locator("#fabric .peer").count() == 8
    assert page.get_attribute(":focus", "data-device") == "spine01"


def test_a_site_without_racks_or_switches(page, show):
    show(overviews.overview([overviews.device(f"gpu{number}") for number in range(200)]))
    assert (page.text_content("#racks h2"), page.locator(".rack .cell").count()) == ("Nodes", 200)
    assert page.is_hidden("#fabric")
    assert not overflows(page)


def test_every_state_of_a_rollout_has_a_look():
    document = render_page(lab())
    assert [state for state in (*Progress, *RunStatus) if f'["{state}", "' not in document] == []


def test_an_update_keeps_what_the_reader_was_doing(page, serve):
    server = serve(troubled_lab())
    page.click('#racks [data-device="gpu03"]')
    page.fill("#filter", "motd")
    page.click(".difference summary")
    place = page.locator(".difference").bounding_box()["y"]
    with page.expect_response(lambda response: response.status == 304):
        skip_to_next_poll(page)
    server.overview = troubled_lab(live=True)
    server.overview["differences"][1]["fields"][0]["observed"] = "0777"
    server.overview["devices"][0]["state"] = "unknown"
    skip_to_next_poll(page)
    expect(page.locator(".difference")).to_contain_text(["0777"])
    assert page.get_attribute('#racks [data-device="head"]', "data-state") == "unknown"
    assert page.get_attribute('#racks [aria-pressed="true"]', "data-device") == "gpu03"
    assert (page.input_value("#filter"), page.locator(".difference").count()) == ("motd", 1)
    assert page.text_content("details[open] > :focus") == "History (2)"
    assert page.locator(".difference").bounding_box()["y"] == pytest.approx(place, abs=1)
    assert page.evaluate("scrollY") > 0


def test_a_server_that_is_lost_or_makes_no_sense_never_looks_healthy(page, serve):
    page.expected_errors.append("Failed to load resource")
    server = serve(lab())
    for words, fault in {
        "does not answer": lambda request: None,
        "status 502": lambda request: request.answer(502, ""),
        "cannot read": lambda request: request.answer(200, '{"schema": 1, "devices": []}'),
    }.items():
        server.fault = fault
        skip_to_next_poll(page)
        expect(page.locator("#banner")).to_contain_text(words)
        assert verdict(page) == ("unknown", "The present state is unknown")
        assert page.locator("#racks .cell").count() == 5
    server.fault = None
    skip_to_next_poll(page)
    expect(page.locator("#banner")).to_be_hidden()
    assert verdict(page)[0] == "good"
