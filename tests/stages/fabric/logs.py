"""Reads a run's log as somebody on call would."""

import re


def log_of_last_run(site):
    run = site.run("runs", "--json", code=0).json["runs"][0]["id"]
    return site.run("runs", str(run), "--log", code=0).out


def assert_in_order(log, *texts):
    """Each text must be in the log, after the one before. `...` stands for anything within a line."""
    start = 0
    for text in texts:
        found = re.compile(".*".join(map(re.escape, text.split("...")))).search(log, start)
        assert found, f"{text!r} is not in:\n{log[start:]}"
        start = found.end()
