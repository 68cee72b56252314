"""Reading what dcgmi and nccl-tests print."""

import json

import pytest
from pydantic import ValidationError

from lifecycle.sdk.stage import Verdict
from lifecycle.stages.hardware.acceptance.dcgm import evaluate_diag
from lifecycle.stages.hardware.acceptance.model import Acceptance
from lifecycle.stages.hardware.acceptance.nccl import Bandwidth, read_bandwidth
from lifecycle.stages.hardware.in_band.output import Output
from tests.stages.hardware.in_band_outputs import diag, table

PASSES = {"name": "memory", "results": [{"status": "Pass"}]}
OLDER = "DCGM GPU Diagnostic"


def failing(**result):
    return {"name": "pcie", "results": [None, {"status": "Fail"} | result]}


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        (diag(failing(gpu_ids="3", warnings="slow"), root=OLDER), "failed pcie on GPU 3 (slow)"),
        (
            diag(failing(gpu_id="3", warnings=[{"warning": "slow"}]), root=OLDER, **{"GPU Device Serials": {"3": "7"}}),
            "failed pcie on GPU 3, serial 7 (slow)",
        ),
        (diag(failing(gpu_id=-1, warnings=[None, {"warnings": "a\nb"}]), root=OLDER), "failed pcie (a b)"),
        (
            diag(
                PASSES,
                failing(entity_group="GPU", entity_id=0) | {"test_summary": {"status": "Fail"}},
                entity_groups=[{"entity_group": "GPU", "entities": [{"entity_id": 0, "serial_num": "7"}]}],
            ),
            "failed pcie on GPU 0, serial 7",
        ),
        (diag(PASSES | {"test_summary": {"status": "Fail", "warnings": [{"warning": "x"}]}}), "failed memory (x)"),
    ],
)
def test_a_failed_diagnostic_names_test_and_gpu(text, detail):
    for status in (0, 226):
        assert evaluate_diag(Output(status, f"A notice\n{text}\nAnother", "")) == (Verdict.FAILED, detail)


def test_warnings_and_skips_are_told_with_a_pass():
    others = ({"name": name, "results": [{"status": status}]} for name, status in (("a", "Warn"), ("b", "Skip")))
    assert evaluate_diag(Output(0, diag(PASSES, *others), "")) == (
        Verdict.PASSED,
        "passed 1 test, warned of a, skipped b",
    )


SKIPPED = {"name": "pcie", "results": [{"status": "Skip"}]}
ONLY_SOFTWARE = [{"category": "Deployment", "tests": [PASSES]}, {"category": "Hardware", "tests": [SKIPPED]}]


@pytest.mark.parametrize(
    ("status", "text", "detail"),
    [
        (0, "", "gave no report"),
        (255, "Error: unable to establish a connection to the specified host: localhost", "unable to establish"),
        (0, diag(PASSES)[:-9], "gave no report"),
        (0, diag(), "ran no test"),
        (0, diag(SKIPPED), "ran no test"),
        (0, json.dumps({OLDER: {"test_categories": ONLY_SOFTWARE}}), "skipped every test of the GPUs"),
        (0, json.dumps({OLDER: {"runtime_error": "MIG is on"}}), "could not run: MIG is on"),
        (0, json.dumps({OLDER: [1]}), "unknown layout"),
        (0, diag(PASSES, {"name": "a", "results": [{"status": "Odd"}]}), "unknown status 'odd'"),
        (1, diag(PASSES), "status 1"),
    ],
)
def test_a_diagnostic_that_shows_nothing_is_no_pass(status, text, detail):
    verdict, said = evaluate_diag(Output(status, text, ""))
    assert verdict is Verdict.UNKNOWN
    assert detail in said


@pytest.mark.parametrize(
    "text",
    [
        table(480.5),
        table(480.5, wrong="2e-07", check="error"),
        table(480.5, wrong="N/A").replace("  root", "").replace("  -1", ""),
        table(480.5).replace("  sum", "").replace("time", "cputime"),
        table(480.5).replace("-1  4000", "-1 n1:7:7 [0] NCCL INFO Launch mode 3\n  4000"),
        table(480.5).replace("#wrong\n", "#wrong  timestamp\n").replace("  0\n", "  0  2026-01-02 03:04:05\n"),
        "".join(f"[1,0]<stdout>:{line}\n" for line in table(480.5).splitlines()),
        "".join(f" 0: {line}\n" for line in table(480.5).splitlines()),
    ],
)
def test_bus_bandwidth_is_that_of_the_largest_message(text):
    assert read_bandwidth(Output(0, text, "")) == Bandwidth(480.5, 2**30)


@pytest.mark.parametrize(
    ("status", "text", "verdict"),
    [
        (0, table(480, wrong="3"), Verdict.FAILED),
        (0, table(480, wrong="1.2e+06"), Verdict.FAILED),
        (0, table(480).replace("0 OK", "2 FAILED"), Verdict.FAILED),
        (3, table(480), Verdict.FAILED),
        (0, "", Verdict.UNKNOWN),
        (0, table(480).partition("# Out")[0], Verdict.UNKNOWN),
        (0, table("nan"), Verdict.UNKNOWN),
        (0, table(480).replace("-1  4000", "-1\n4000"), Verdict.UNKNOWN),
    ],
)
def test_wrong_values_and_broken_tables_are_no_pass(status, text, verdict):
    assert read_bandwidth(Output(status, text, ""))[0] is verdict


def test_short_forms():
    tests = Acceptance.model_validate({"dcgm": "3", "nccl": {"command": "'/opt/a b' -g 8", "min_vs_peers": "85%"}})
    assert (tests.dcgm.level, tests.nccl.command, tests.nccl.min_vs_peers) == (3, ["/opt/a b", "-g", "8"], 85)
    assert Acceptance.model_validate("true") == Acceptance.model_validate({"dcgm": "2", "nccl": "true"})


@pytest.mark.parametrize(
    "value",
    [{}, {"dcgm": "5"}, {"nccl": {"command": ""}}, {"nccl": {"command": "'a"}}, {"nccl": {"min_vs_peers": "0.9"}}],
)
def test_bad_settings_are_refused(value):
    with pytest.raises(ValidationError):
        Acceptance.model_validate(value)
