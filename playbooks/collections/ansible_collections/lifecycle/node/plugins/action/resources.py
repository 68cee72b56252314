"""The code is in the Python package, so that an installed copy of this collection never lags behind it."""

import importlib.util
import sys

from ansible.errors import AnsibleError

if not importlib.util.find_spec("lifecycle"):
    raise AnsibleError(
        f"lifecycle.node.resources needs the Python package lifecycle, which {sys.executable} lacks. "
        "Use the ansible-playbook that is installed beside the lifecycle command."
    )

from lifecycle.collection.action import ActionModule

__all__ = ["ActionModule"]
