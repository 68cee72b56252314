import io

import pytest
from rich.console import Console

from lifecycle.report.progress import Progress
from lifecycle.sdk.events import Event


@pytest.mark.parametrize(
    ("activity", "is_shown"),
    [("drain", True), ("return", True), ("apply", True), ("restore", True), ("observe", False)],
)
def test_a_quick_activity_has_a_line_if_it_changes_its_target(activity, is_shown):
    output = io.StringIO()
    progress = Progress(Console(file=output, force_terminal=False))
    progress.log_activities = True
    progress(Event("scheduler", ("gpu05",), activity, "done", seconds=0.01))
    assert output.getvalue().split() == (["ok", "scheduler", activity, "gpu05", "(0.0", "s)"] if is_shown else [])
