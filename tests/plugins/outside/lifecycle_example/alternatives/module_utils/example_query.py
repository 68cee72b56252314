"""Parses the output of `update-alternatives --query`, for both the probe and the Ansible module."""


def parse_query(output: str) -> dict:
    pairs = [line.split(": ", 1) for line in output.splitlines() if ": " in line]
    choices = [value for label, value in pairs if label == "Alternative"]
    return {"path": dict(pairs)["Value"], "mode": dict(pairs)["Status"], "choices": choices}
