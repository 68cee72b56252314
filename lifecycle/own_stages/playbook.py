"""Runs a site's own playbook with the site's inventory, over the transport's connections."""

import contextlib
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from lifecycle.names import fold
from lifecycle.own_stages.tool import Program, Tool, ToolResult
from lifecycle.owners import ansible
from lifecycle.owners.ansible_launcher import DECRYPTED_FILE, ENVIRONMENT_FILE
from lifecycle.owners.ansible_log import AnsibleEvent, PlaybookLog, one_line
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.inventories.ansible_export import ansible_inventory
from lifecycle.site.inventories.live import inventory_path
from lifecycle.site.inventories.variables import GROUP_VARS, HOST_VARS
from lifecycle.site.inventory import INVENTORY

_WRAPPER = Path(__file__).with_name("playbooks") / "own.yaml"
_LOCALHOST = "localhost"


class _TaskRecord(NamedTuple):
    """One line that the callback plugin has written about a host."""

    status: str
    task: str
    message: str


class Playbook(Tool):
    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, ToolResult]:
        env, site = self._env, self._env.site
        playbook, variables = env.references.path(program["entry"]), program["vars"] | program["secrets"]
        try:
            password = env.references.text(site.ansible.vault_password) if site.ansible.vault_password else None
        except ProblemError as error:
            return {
                target: ToolResult(failure=f"vault_password: {error.cause}", is_unreached=True) for target in targets
            }
        inventory = ansible_inventory(site, self._login)
        inventory["all"]["vars"] = {"lifecycle_vars": variables}
        # Extra variables override all others. They refer to the inventory, so that no value is on a command line.
        extra = {name: f"{{{{ lifecycle_vars['{name}'] }}}}" for name in variables}
        local_hosts = [] if _LOCALHOST in inventory["all"]["hosts"] else [_LOCALHOST]
        live = [inventory_path(site.root, site.ansible.inventory)] if site.ansible.inventory else []

        def follow(event: AnsibleEvent) -> None:
            self._mask_decrypted(decrypted)
            data = event.get("event_data", {})
            if event["event"] == "runner_on_start" and data["host"] in targets and data["task"] != ansible.LAST_TASK:
                env.events.working(self._stage, data["host"], env.references.redact(data["task"]))

        with contextlib.ExitStack() as stack:
            folder, settings = stack.enter_context(ansible.playbook_folder(env, self._reachable(targets), inventory))
            settings |= self._set_up(folder, playbook, [*targets, *local_hosts])
            stack.enter_context(ansible.in_memory(folder / "environment", json.dumps(dict(os.environ))))
            stack.enter_context(ansible.in_memory(folder / "decrypted", ""))
            decrypted = stack.enter_context((folder / "decrypted").open("rb"))
            arguments = [f"--limit=@{folder}/limit", f"--extra-vars={json.dumps(extra)}"]
            if check:
                arguments.append("--check")
            if password is not None:
                stack.enter_context(ansible.in_memory(folder / "vault", password))
                arguments.append(f"--vault-password-file={folder}/vault")
            playbook_log = PlaybookLog(program["entry"], env.references.redact, names_items=False)
            forks = min(ansible.FORKS, len(targets))
            cause = ansible.launch(folder, _WRAPPER, settings, arguments, targets, playbook_log, follow, forks, live)
            self._mask_decrypted(decrypted)
            records = self._read_records(folder / "tasks", targets, local_hosts)
        failed = [target for target in targets if _failures(records[target]) and not _has_finished(records[target])]
        return {target: _result_of(records[target], cause, failed, check) for target in targets}

    def _mask_decrypted(self, decrypted: BinaryIO) -> None:
        """Masks what Ansible has decrypted since the last call."""
        for line in decrypted.readlines():
            if line.endswith(b"\n"):
                self._env.references.add_secret(json.loads(line))
            else:  # A fork is still writing it.
                decrypted.seek(-len(line), os.SEEK_CUR)
                return

    def _set_up(self, folder: Path, playbook: Path, hosts: list[str]) -> dict[str, str]:
        """Writes the files that Ansible reads from `folder`, and returns the environment variables that name them."""
        root = self._env.site.root
        (folder / "limit").write_text("\n".join(hosts))
        (folder / "tasks").touch()
        for name in (GROUP_VARS, HOST_VARS):
            if (root / INVENTORY / name).is_dir():
                (folder / name).symlink_to(root / INVENTORY / name)
        settings = {
            "LIFECYCLE_PLAYBOOK": str(playbook),
            "LIFECYCLE_TASKS": str(folder / "tasks"),
            ENVIRONMENT_FILE: str(folder / "environment"),
            DECRYPTED_FILE: str(folder / "decrypted"),
            "ANSIBLE_INVENTORY_ENABLED": "yaml,ini",
        }
        if configs := [path for path in (playbook.parent / "ansible.cfg", root / "ansible.cfg") if path.exists()]:
            settings["ANSIBLE_CONFIG"] = str(configs[0])
        return settings

    def _read_records(
        self, path: Path, targets: Collection[str], local_hosts: Collection[str]
    ) -> dict[str, list[_TaskRecord]]:
        records: dict[str, list[_TaskRecord]] = {target: [] for target in targets}
        redact = self._env.references.redact
        for host, status, task, message in map(json.loads, path.read_text().splitlines()):
            record = _TaskRecord(status, redact(task), one_line(redact(message)))
            # A task on this machine counts for all the targets.
            for target in targets if host in local_hosts and status != "matched" else [host]:
                records.get(target, []).append(record)
        return records

    def _login(self, name: str) -> dict[str, Any]:
        """Returns a host's connection variables. Our stand-in for ssh needs only the device's name."""
        if name not in self._env.site.reached:
            return {}
        transport = self._env.connections.ssh
        return {
            "ansible_connection": "ssh",
            "ansible_ssh_host": name,
            "ansible_user": transport.endpoints.of(name).user,
            "ansible_python_interpreter": transport.python(name),
        }


def _failures(records: list[_TaskRecord]) -> list[_TaskRecord]:
    return [record for record in records if record.status in ("failed", "unreachable")]


def _has_finished(records: list[_TaskRecord]) -> bool:
    return any(record.status == "finished" for record in records)


def _result_of(records: list[_TaskRecord], ansible_error: str, failed_targets: list[str], check: bool) -> ToolResult:
    def tasks(*statuses: str) -> list[str]:
        return list(dict.fromkeys(record.task for record in records if record.status in statuses))

    result = ToolResult(tasks("changed"), tasks("skipped", "ignored") if check else [])
    if _has_finished(records):
        if not tasks("matched"):
            result.failure, result.is_unreached = "no play of the playbook has it among its `hosts`", True
    elif failures := _failures(records):
        last = failures[-1]
        result.failure, result.is_unreached = f"{last.task}: {last.message}", last.status == "unreachable"
    elif failed_targets:
        # This happens with `serial` or `any_errors_fatal`, and is no reason to leave this target out of a plan.
        result.failure = f"the failure on {fold(failed_targets)}, which ended the playbook"
    else:
        result.failure, result.is_unreached = f"Ansible ended before it was done here. {ansible_error}".strip(), True
    return result
