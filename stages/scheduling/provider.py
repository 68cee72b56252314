"""The Pulumi provider plugin for Slurm's partitions."""

import asyncio
import json
import os
import shlex
import sys
import threading
import time
from pathlib import Path
from typing import Any

from pulumi.provider.experimental import provider as api
from pulumi.provider.experimental.property_value import PropertyValue
from pulumi.provider.experimental.server import main

from lifecycle.access.programs import answer_in, read_program, with_request
from lifecycle.stages.scheduling import ORDER_VARIABLE, agent

Properties = dict[str, PropertyValue]
_NOTHING = {"settings": None, "line": None}


class SlurmProvider(api.Provider):
    """A resource has one property, `spec`: the running partition's settings and its saved line, as JSON."""

    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order

    async def check_config(self, request: api.CheckRequest) -> api.CheckResponse:
        return api.CheckResponse(request.new_inputs)

    async def diff_config(self, request: api.DiffRequest) -> api.DiffResponse:
        return api.DiffResponse(changes=False)

    async def configure(self, request: api.ConfigureRequest) -> api.ConfigureResponse:
        return api.ConfigureResponse()

    async def check(self, request: api.CheckRequest) -> api.CheckResponse:
        return api.CheckResponse(request.new_inputs)

    async def diff(self, request: api.DiffRequest) -> api.DiffResponse:
        ordered = request.resource_id in self._order["specs"]
        return api.DiffResponse(changes=ordered and _spec(request.old_state) != _spec(request.new_inputs))

    async def create(self, request: api.CreateRequest) -> api.CreateResponse:
        """Takes over a partition of that name if there is one."""
        return api.CreateResponse(request.name, await self._put(request.name, _spec(request.properties)))

    async def read(self, request: api.ReadRequest) -> api.ReadResponse:
        if request.resource_id not in self._order["specs"]:
            return api.ReadResponse(request.resource_id, request.properties, request.inputs)
        found = _properties(await self._ask({}), request.resource_id)
        return api.ReadResponse("" if _spec(found) == _NOTHING else request.resource_id, found, request.inputs)

    async def update(self, request: api.UpdateRequest) -> api.UpdateResponse:
        return api.UpdateResponse(await self._put(request.resource_id, _spec(request.news)))

    async def delete(self, request: api.DeleteRequest) -> None:
        await self._put(request.resource_id, _NOTHING)

    async def _put(self, name: str, spec: dict[str, Any]) -> Properties:
        # Pulumi talks to plugins over a loopback port that any local user can reach.
        if self._order["specs"].get(name) != spec:
            raise PermissionError(f"this change to the partition {name} is not in the journal")
        return _properties(await self._ask({"put": {"name": name, **spec}}), name)

    async def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        order, pipe = self._order, asyncio.subprocess.PIPE
        command = shlex.join([order["python"], "-I", "-B", "-"])
        process = await asyncio.create_subprocess_exec(
            order["ssh"], order["node"], command, stdin=pipe, stdout=pipe, stderr=pipe
        )
        program = with_request(read_program(Path(agent.__file__)), {"file": order["file"], **request})
        output, errors = await asyncio.wait_for(process.communicate(program), 120)
        reading: dict[str, Any] = answer_in(output.decode(errors="replace")) or {
            "error": errors.decode(errors="replace")
        }
        if "error" in reading:
            raise RuntimeError(reading["error"].strip())
        return reading


def _spec(properties: Properties) -> dict[str, Any]:
    spec: dict[str, Any] = json.loads(str(properties["spec"].value))
    return spec


def _properties(reading: dict[str, Any], name: str) -> Properties:
    spec = {"settings": reading["running"].get(name), "line": reading["saved"].get(name)}
    return {"spec": PropertyValue(json.dumps(spec, sort_keys=True))}


def _exit_with_parent(parent: int) -> None:
    # Pulumi leaves its plugins running when it is killed.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    main(sys.argv[1:], "0.1.0", SlurmProvider(json.loads(Path(os.environ[ORDER_VARIABLE]).read_text())))
