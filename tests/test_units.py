import pytest

from lifecycle import units
from lifecycle.units import parse_link_speed, parse_quantity


@pytest.mark.parametrize(
    ("text", "table", "expected"),
    [
        ("200KB", units.BYTES, 200_000),
        ("200 KiB", units.BYTES, 204_800),
        ("1.5GB", units.BYTES, 1.5e9),
        ("1TiB", units.BYTES, 2**40),
        ("150kb", units.SWITCH_BYTES, 153_600),
        ("1.5mbytes", units.SWITCH_BYTES, 1_572_864),
        ("400Gb/s", units.BYTES_PER_SECOND, 50e9),
        ("86.4TB/day", units.BYTES_PER_SECOND, 1e9),
        ("30 / min", units.EVENTS_PER_SECOND, 0.5),
        (0, units.EVENTS_PER_SECOND, 0),
        ("1.1h", units.SECONDS, 3960),
        (90, units.SECONDS, 90),
        ("0.2s", units.MILLISECONDS, 200),
        ("70B", units.COUNT, 70e9),
        ("1e3k", units.COUNT, 1e6),
        ("40kW", units.WATTS, 40_000),
        ("12.5 %", units.PERCENT, 12.5),
    ],
)
def test_a_quantity_is_returned_in_its_base_unit(text, table, expected):
    assert parse_quantity(text, table) == expected


@pytest.mark.parametrize("value", ["", "5", "GB", "-1GB", "5Gb", "1,5GB", "nanB", "1e99GB", "\u0665GB", None, ["5GB"]])
def test_anything_else_is_none(value):
    assert parse_quantity(value, units.BYTES) is None


def test_the_limit_applies_to_the_number_as_written():
    assert parse_quantity("9h", units.SECONDS, below=10) == 32_400
    assert parse_quantity("10s", units.SECONDS, below=10) is None


@pytest.mark.parametrize(
    ("text", "gigabits"),
    [("400G", 400), ("25GbE", 25), ("2500 Mbps", 2.5), ("1.6T", 1600), (1600, 1600), (100000, 100), ("fast", None)],
)
def test_link_speeds_are_read_as_network_tools_write_them(text, gigabits):
    assert parse_link_speed(text) == gigabits
