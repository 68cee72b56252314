"""Ansible's connection to a host, for tasks that run a module there."""

import shlex
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.connection import ConnectionBase

from lifecycle.access import relay_client

DOCUMENTATION = """
name: relay
short_description: Run tasks over the SSH connections of lifecycle
description:
  - Uses the login, host key, jump host and sudo of the lifecycle command that has started Ansible.
author: The lifecycle project
extends_documentation_fragment: [connection_pipelining]
options:
  host:
    description: The device's name in the site.
    vars: [{name: inventory_hostname}]
"""


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "lifecycle.node.relay"
    has_pipelining = True

    def _connect(self) -> "Connection":
        self._connected = True
        return self

    def exec_command(self, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> tuple[int, bytes, bytes]:
        output = {1: bytearray(), 2: bytearray()}
        status = relay_client.run(
            self.get_option("host"), cmd, [in_data or b""], lambda stream, data: output[stream].extend(data)
        )
        if status == relay_client.SSH_FAILED:
            raise AnsibleConnectionFailure(output[2].decode(errors="replace").strip() or "the connection was lost")
        return status, bytes(output[1]), bytes(output[2])

    def put_file(self, in_path: str, out_path: str) -> None:
        self._output_of(f"cat > {shlex.quote(out_path)}", Path(in_path).read_bytes())

    def fetch_file(self, in_path: str, out_path: str) -> None:
        Path(out_path).write_bytes(self._output_of(f"cat < {shlex.quote(in_path)}"))

    def close(self) -> None:
        self._connected = False

    def _output_of(self, command: str, given: bytes = b"") -> bytes:
        status, stdout, stderr = self.exec_command(command, given)
        if status:
            raise AnsibleError(f"`{command}` failed: {stderr.decode(errors='replace').strip()}")
        return stdout
