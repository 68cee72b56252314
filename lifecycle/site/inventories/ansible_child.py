"""Runs `ansible-inventory`, and also prints the line of an INI file at which it failed.

Ansible knows that line and drops it. No public interface has it, so this wraps the INI plugin's `_parse`.
pyproject.toml bounds ansible-core to one minor release.
"""

import sys
from typing import Any

from ansible.cli.inventory import main
from ansible.plugins.inventory import ini

_parse = ini.InventoryModule._parse


def _parse_and_print_origin(plugin: Any, lines: list[str]) -> None:
    try:
        _parse(plugin, lines)
    except Exception:
        # This plugin is also tried on a YAML file that the YAML plugin has refused.
        if plugin._origin.path.endswith(".ini"):
            print(f"Origin: {plugin._origin}", file=sys.stderr)
        raise


if __name__ == "__main__":
    ini.InventoryModule._parse = _parse_and_print_origin
    main()
