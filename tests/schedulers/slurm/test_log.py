"""A failed change can be understood from the log. The real program runs here, with a script in place of scontrol."""

import logging
import os
from types import SimpleNamespace

import pytest

from lifecycle.errors import TargetError
from lifecycle.schedulers.slurm.scheduling import controller
from tests.on_device import ask

OLD, NEW = "PartitionName=p Nodes=n1", "PartitionName=p Nodes=n1 QOS=none"
SCONTROL = """#!/bin/sh
case "$*" in
    *"show partition") echo PartitionName=p Nodes=n1 ;;
    "show hostnames"*) echo "scontrol: ignoring JobCompPass=hunter2" >&2 ;;
    update*) echo "slurm_update error: Invalid qos specification" >&2; exit 1 ;;
esac
"""


def test_a_refused_change_of_a_partition_is_logged_with_its_command_and_its_error(tmp_path, monkeypatch, caplog):
    file = tmp_path / "partitions.conf"
    file.write_text(f"{OLD}\n")
    (tmp_path / "slurm.conf").write_text(f"JobCompPass=hunter2\nInclude {file}\n")
    (tmp_path / "scontrol").write_text(SCONTROL)
    (tmp_path / "scontrol").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_CONF": str(tmp_path / "slurm.conf")}

    transport = SimpleNamespace(ask=lambda _, program, request, __: ask(program, request, env=environment))
    payload = {"file": str(file), "lines": [OLD, NEW]}
    with caplog.at_level(logging.DEBUG, "lifecycle"), pytest.raises(TargetError, match="Invalid qos"):
        controller.tell(
            transport, "head", "put", kind="partitions", key="p", fields=["QOS=none"], payload=payload, may_cancel=None
        )
    at_info = [record.getMessage().rpartition(" (")[0] for record in caplog.records if record.levelno == logging.INFO]
    assert at_info[-3:] == [
        "head: scontrol --all --oneliner show partition -> exit 0",
        "head: scontrol update PartitionName=p QOS=none -> exit 1",
        "head: Slurm: put partitions p -> failed: scontrol: slurm_update error: Invalid qos specification",
    ]
    assert NEW in caplog.text
    assert "JobCompPass=***" in caplog.text
    assert "hunter2" not in caplog.text
