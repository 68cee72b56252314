"""A writer that tests run on a node."""

from lifecycle.node.changes import run_tool


def run_script(script, check):
    return ["checked"] if check else run_tool("sh", "-c", script).split()
