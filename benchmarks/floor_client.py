"""The minimum that any SSH tool must do: log in to each host and run one command. Prints the outputs as JSON."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

import asyncssh

_AT_ONCE = 64


async def visit_all(job: dict[str, Any]) -> dict[str, str]:
    options = asyncssh.SSHClientConnectionOptions(
        config=None,
        username="root",
        client_keys=[asyncssh.read_private_key(job["key"])],
        known_hosts=([], [], []),
        preferred_auth="publickey",
        agent_path=None,
        encryption_algs=job["ciphers"],
        kex_algs=job["key_exchanges"],
        gss_host=None,
        x509_trusted_certs=None,
    )
    slots = asyncio.Semaphore(_AT_ONCE)

    async def visit(name: str, address: str, port: int, host_key: str) -> tuple[str, str]:
        pinned = ([asyncssh.import_public_key(host_key)], [], [])
        async with slots, asyncssh.connect(address, port, config=None, options=options, known_hosts=pinned) as host:
            return name, str((await host.run(job["command"], check=True)).stdout)

    return dict(await asyncio.gather(*(visit(name, *host) for name, host in job["hosts"].items())))


if __name__ == "__main__":
    json.dump(asyncio.run(visit_all(json.loads(Path(sys.argv[1]).read_text()))), sys.stdout)
