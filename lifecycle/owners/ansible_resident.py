"""Runs as `ansible-playbook`, and stays to run each further playbook that `lifecycle` hands it.

Ansible takes ten times as long to start as to run one of our playbooks. An error of Ansible's own ends this process.
"""

import gc
import re
import sys
from typing import Any

gc.set_threshold(200_000)
if __name__ == "__main__":
    # Ansible imports it if it can, for a connection plug-in that our plays never use.
    sys.modules["paramiko"] = None  # type: ignore[assignment]

from ansible.cli import CLI  # noqa: E402
from ansible.cli.playbook import PlaybookCLI  # noqa: E402
from ansible.executor.playbook_executor import PlaybookExecutor  # noqa: E402
from ansible.inventory.manager import InventoryManager  # noqa: E402
from ansible.parsing.dataloader import DataLoader  # noqa: E402
from ansible.plugins.loader import connection_loader  # noqa: E402
from ansible.utils.collection_loader import _collection_finder  # noqa: E402
from ansible.vars.manager import VariableManager  # noqa: E402

from lifecycle.access.relay_client import ask  # noqa: E402

# A section's last entry does not match, since Ansible cannot read an empty section.
_REDIRECT_TO_COLLECTION = re.compile(rb"^    [\w.]+:\n      redirect: (?!ansible\.builtin\.)\S+\n(?=    \w)", re.M)
_parse_routing = _collection_finder._meta_yml_to_dict


def _parse_usable_routing(text: bytes, source: tuple[str, str]) -> Any:
    """Skips Ansible's thousands of redirects to other collections, which our plays cannot see."""
    return _parse_routing(_REDIRECT_TO_COLLECTION.sub(b"", text) if source[0] == "ansible.builtin" else text, source)


class Resident(PlaybookCLI):  # type: ignore[misc]
    def run(self) -> None:
        CLI.run(self)
        # The first playbook would load these, while the nodes wait.
        VariableManager(DataLoader())
        list(connection_loader.all(class_only=True))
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
    _collection_finder._meta_yml_to_dict = _parse_usable_routing
    Resident.cli_executor()
