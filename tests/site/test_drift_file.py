from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from lifecycle.compile.catalog import installed_stages, open_site
from lifecycle.compile.site import validate_offline
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.schedules import parse_schedule
from tests.commands import SiteFolder


def load(folder, text):
    SiteFolder(folder).write(site="{name: x, nodes: {gpu01: }}", drift=text)
    site = open_site(folder)
    validate_offline(site, installed_stages())
    return site.drift


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("ignore: [{path: /etc/motd}]", "reason"),
        ("ignore: [{path: /etc/motd, reason: ' '}]", "the reason is empty"),
        ("ignore: [{path: a, reason: b, until: tomorrow}]", "is not a date"),
        ("ignore: [{path: a, reason: b, until: 2027-02-30}]", "is not a date"),
        ("ignore: [{path: a, reason: b, targets: gpu1}]", "Did you mean 'gpu01'"),
        ("ignore: [{path: a, reason: b, stage: day3}]", "Did you mean 'day2'"),
        ("schedule: {day2: '61 * * * *'}", "bad minute"),
        ("schedule: {day2: '0 0 30 2 *'}", "is not a schedule"),
        ("schedule: {day2: 15}", "is not a schedule"),
        ("schedule: {day2: 0.1s}", "between a second and a year"),
        ("schedule: {fabrik: 1h}", "Did you mean 'fabric'"),
        ("notify: {ops: {apprise: 'slack://hunter2'}}", "must be a reference"),
        ("notify: {ops: {webhook: 'https://me:hunter2@example.org'}}", "without a login"),
        ("notify: {ops: {}}", "exactly one of apprise, webhook\n    Add one of these keys."),
        ("notify: {ops: {apprise: 'env:A', webhook: 'env:B'}}", "Make two channels of it"),
        ("repair: {kinds: [file]}", "Did you mean 'files'"),
        ("repair: {kinds: [image]}", "not a kind that can be repaired"),
        ("retention: 999999999d", "hundred years"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, said):
    with pytest.raises(SiteError) as raised:
        load(tmp_path, f"zone: UTC\n{text}")
    assert str(raised.value).startswith("inventory/drift.yaml:2: ")
    assert said in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_an_unsupported_channel_is_one_error(tmp_path):
    with pytest.raises(SiteError) as raised:
        load(tmp_path, "notify: {b: {slack: x}}")
    assert [error.cause for error in raised.value.diagnostics] == ["the key 'slack' is not supported in notify > b"]


def test_a_stage_has_its_own_schedule_or_that_of_all(tmp_path):
    settings = load(tmp_path, "schedule: {all: 5m, hardware: '@daily', fabric: never}")
    texts = [settings.schedule_of(name).text for name in ("day2", "hardware", "fabric", "outliers")]
    assert texts == ["5m", "@daily", "never", "never"]


def test_a_rule_lasts_to_the_end_of_its_day_in_the_zone(tmp_path):
    settings = load(tmp_path, "zone: Asia/Tokyo\nignore: [{path: a, reason: b, until: 2027-01-31}]")
    assert settings.expiry_of(settings.ignore[0]) == datetime(2027, 1, 31, 15, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "began", "now", "due"),
    [
        ("*/15 * * * *", "2027-01-01 10:00", "2027-01-01 10:31", "2027-01-01 10:45"),
        ("10m", "2027-01-01 10:03", "2027-01-01 10:24", "2027-01-01 10:33"),
        # Berlin has no 02:30 on the first of these days, and two on the second.
        ("30 2 * * *", "2027-03-27 01:30", "2027-03-27 01:31", "2027-03-28 01:00"),
        ("30 2 * * *", "2027-10-31 00:30", "2027-10-31 00:31", "2027-11-01 01:30"),
        ("30 2 * * *", "2027-10-31 01:10", "2027-10-31 01:11", "2027-11-01 01:30"),
    ],
)
def test_times_that_a_scan_has_outlasted_are_skipped(text, began, now, due):
    began, now, due = (datetime.fromisoformat(f"{text}Z") for text in (began, now, due))
    assert parse_schedule(text).next_after(began, now, ZoneInfo("Europe/Berlin")) == due
