"""Runs as `ansible-playbook`, and stays to run each further playbook that `lifecycle` hands it.

Ansible takes ten times as long to start as to run one of our playbooks. An error of Ansible's own ends this process.
"""

import gc
import sys

gc.set_threshold(200_000)
if __name__ == "__main__":
    # Ansible imports it if it can, for a connection plug-in that our plays never use.
    sys.modules["paramiko"] = None  # type: ignore[assignment]

from ansible.cli import CLI  # noqa: E402
from ansible.cli.playbook import PlaybookCLI  # noqa: E402
from ansible.executor.playbook_executor import PlaybookExecutor  # noqa: E402
from ansible.inventory.manager import InventoryManager  # noqa: E402
from ansible.parsing.dataloader import DataLoader  # noqa: E402
from ansible.vars.manager import VariableManager  # noqa: E402

from lifecycle.access.relay_client import ask  # noqa: E402


class Resident(PlaybookCLI):  # type: ignore[misc]
    def run(self) -> None:
        CLI.run(self)
        while True:
            job, loader = ask({"next": "playbook"}), DataLoader()
            inventory = InventoryManager(loader, parse=False)
            for host, variables in job["hosts"].items():
                inventory.add_host(host, "ungrouped")
                # Ansible takes only the texts of trusted sources for templates, and JSON from a socket is none.
                inventory.get_host(host).vars.update(variables)
            inventory.reconcile_inventory()
            variable_manager = VariableManager(loader, inventory, CLI.version_info())
            PlaybookExecutor([job["playbook"]], inventory, variable_manager, loader, {}).run()


if __name__ == "__main__":
    Resident.cli_executor()
