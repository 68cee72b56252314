"""Runs `ansible-inventory`, and also prints the line of an INI file at which it failed.

Ansible knows that line and drops it. No public interface has it, so this wraps the INI plugin's `_parse`.
pyproject.toml bounds ansible-core to the releases that were tested.
"""

import atexit
import gc
import importlib
import sys
from typing import Any


def _print_origin_of_errors() -> None:
    from ansible.plugins.inventory import ini

    parse = ini.InventoryModule._parse

    def parse_and_print_origin(plugin: Any, lines: list[str]) -> None:
        try:
            parse(plugin, lines)
        except Exception:
            # This plugin is also tried on a YAML file that the YAML plugin has refused.
            if plugin._origin.path.endswith(".ini"):
                print(f"Origin: {plugin._origin}", file=sys.stderr)
            raise

    ini.InventoryModule._parse = parse_and_print_origin


if __name__ == "__main__":
    # Collecting garbage would take a fifth of the time, most of it during the imports and at the exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from ansible.cli.inventory import main

    # Once `main` runs, importing any part of Ansible first parses its long table of moved plugins.
    for package in ("doc_fragments", "vars"):
        importlib.import_module(f"ansible.plugins.{package}")
    _print_origin_of_errors()
    main()
