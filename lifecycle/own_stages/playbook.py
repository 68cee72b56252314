"""Runs a site's own playbook with the site's inventory, over the transport's connections."""

import contextlib
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lifecycle.names import fold
from lifecycle.own_stages.tool import Program, Ran, Tool
from lifecycle.owners import ansible
from lifecycle.owners.ansible_launcher import ENVIRONMENT_FILE
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.inventories.exporting import ansible_inventory
from lifecycle.site.inventories.live import inventory_path
from lifecycle.site.inventories.variables import GROUP_VARS, HOST_VARS
from lifecycle.site.inventory import INVENTORY

_WRAPPER = Path(__file__).with_name("playbooks") / "own.yaml"
_HERE = "localhost"


class Playbook(Tool):
    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, Ran]:
        env, site = self._env, self._env.site
        playbook, variables = env.references.path(program["entry"]), program["vars"] | program["secrets"]
        inventory = ansible_inventory(site, self._login)
        inventory["all"]["vars"] = {"lifecycle_vars": variables}
        # As extra variables they beat all others, and through the inventory no value is on a command line.
        extra = {name: f"{{{{ lifecycle_vars['{name}'] }}}}" for name in variables}

        def follow(event: dict[str, Any]) -> None:
            data = event.get("event_data", {})
            if event["event"] == "runner_on_start" and data["host"] in targets and data["task"] != ansible.LAST_TASK:
                env.events.working(self._stage, data["host"], data["task"])

        with ansible.workplace(env, self._reachable(targets), inventory) as (folder, settings):
            here = [_HERE] * (_HERE not in inventory["all"]["hosts"])
            (folder / "limit").write_text("\n".join((*targets, *here)))
            (folder / "tasks").touch()
            for kind in (each for each in (GROUP_VARS, HOST_VARS) if (site.root / INVENTORY / each).is_dir()):
                (folder / kind).symlink_to(site.root / INVENTORY / kind)
            configs = [each / "ansible.cfg" for each in (playbook.parent, site.root) if (each / "ansible.cfg").exists()]
            settings |= {"ANSIBLE_CONFIG": str(configs[0])} if configs else {}
            settings |= {"LIFECYCLE_PLAYBOOK": str(playbook), "LIFECYCLE_TASKS": str(folder / "tasks")}
            settings |= {ENVIRONMENT_FILE: str(folder / "environment"), "ANSIBLE_INVENTORY_ENABLED": "yaml,ini"}
            arguments = [f"--limit=@{folder}/limit", f"--extra-vars={json.dumps(extra)}", *["--check"] * check]
            live = [inventory_path(site.root, site.ansible.inventory)] if site.ansible.inventory else []
            with contextlib.ExitStack() as files:
                files.enter_context(ansible.in_memory(folder / "environment", json.dumps(dict(os.environ))))
                if site.ansible.vault_password:
                    try:
                        password = env.references.text(site.ansible.vault_password)
                    except ProblemError as error:
                        return {
                            each: Ran(failure=f"vault_password: {error.cause}", is_unreached=True) for each in targets
                        }
                    files.enter_context(ansible.in_memory(folder / "vault", password))
                    arguments.append(f"--vault-password-file={folder}/vault")
                forks = min(ansible.FORKS, len(targets))
                cause = ansible.launch(folder, _WRAPPER, settings, arguments, follow, forks, live)
            endings: dict[str, list[list[str]]] = {target: [] for target in targets}
            for host, *ending in map(json.loads, (folder / "tasks").read_text().splitlines()):
                # What a play does on this machine, it does for all the targets.
                for target in targets if host in here and ending[0] != "matched" else [host]:
                    endings.get(target, []).append(ending)
        failed = [target for target, its in endings.items() if _failures(its) and not _has_finished(its)]
        return {target: _ran(its, cause, failed, check) for target, its in endings.items()}

    def _login(self, name: str) -> dict[str, Any]:
        """Our stand-in for ssh takes a device's name, and finds its own way there."""
        if name not in self._env.site.reached:
            return {}
        transport = self._env.connections.ssh
        return {
            "ansible_connection": "ssh",
            "ansible_ssh_host": name,
            "ansible_user": transport.endpoints.of(name).user,
            "ansible_python_interpreter": transport.python(name),
        }


def _failures(endings: list[list[str]]) -> list[list[str]]:
    return [each for each in endings if each[0] in ("failed", "unreachable")]


def _has_finished(endings: list[list[str]]) -> bool:
    return any(what == "finished" for what, *_ in endings)


def _ran(endings: list[list[str]], errors: str, failed: list[str], check: bool) -> Ran:
    def tasks(*kinds: str) -> list[str]:
        return list(dict.fromkeys(task for what, task, _ in endings if what in kinds))

    ran = Ran(tasks("changed"), tasks("skipped", "ignored") if check else [])
    if _has_finished(endings):
        if not tasks("matched"):
            ran.failure, ran.is_unreached = "no play of the playbook has it among its `hosts`", True
    elif failures := _failures(endings):
        what, task, said = failures[-1]
        ran.failure, ran.is_unreached = f"{task}: {said}", what == "unreachable"
    elif failed:
        # As with `serial` or `any_errors_fatal`. That is no reason to leave this target out of a plan.
        ran.failure = f"the failure on {fold(failed)}, which ended the playbook"
    else:
        ran.failure, ran.is_unreached = f"Ansible ended before it was done here. {errors}".strip(), True
    return ran
