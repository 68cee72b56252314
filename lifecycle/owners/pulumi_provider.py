"""Our Pulumi provider: a gRPC server inside the command, to which Pulumi attaches instead of starting a plugin.

So it works over the command's own connections and under its lease, no credential reaches Pulumi, and nothing is
written once the command is dead. The SDK's provider base class cannot be attached to, so this implements Pulumi's
provider protocol directly.

Pulumi reaches providers over a loopback port that is open to every local user. So reads and writes are taken only
from this user's processes. Pulumi's own ports are open too, so each `Provider` also says which requests it accepts.
"""

import contextlib
import contextvars
import functools
import json
import logging
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from typing import Any

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime import proto
from pulumi.runtime.proto import provider_pb2_grpc
from pydantic import ValidationError

from lifecycle.errors import LifecycleError
from lifecycle.host.peers import is_another_user
from lifecycle.log import logged
from lifecycle.owners.pulumi_schema import PACKAGE, VERSION, package_schema
from lifecycle.sdk.document import Address, describe
from lifecycle.sdk.properties import Properties
from lifecycle.site.diagnostics import ProblemError

log = logging.getLogger(__name__)

Values = dict[str, Any]
"""A resource's properties as JSON, in the form in which Pulumi has them."""

# Constants of Pulumi's protocol.
_SIGNATURE, _SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"
_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
_OPTIONS = (("grpc.max_receive_message_length", 400 * 2**20), ("grpc.so_reuseport", 0))


class Provider(ABC):
    """Does the work for Pulumi's requests, one at a time. Methods raise LifecycleError."""

    def __init__(self, models: Mapping[str, type[Properties]]) -> None:
        self.models = models
        """By kind."""
        self.failure: str | None = None
        """The first error. After it, nothing more is written."""
        self.is_read_only = False
        self.as_stored: set[Address] = set()
        """The resources that a refresh leaves as the stack has them. `read` is not called for these."""

    @abstractmethod
    def check(self, model: type[Properties], urn: str, inputs: Values) -> Values:
        """Validates what a program declares, and returns the inputs that Pulumi is to keep."""

    @abstractmethod
    def read(self, address: Address, state: Values, inputs: Values) -> tuple[Values, Values] | None:
        """Returns the resource as it is in the cluster, and its inputs. Returns None if it does not exist."""

    @abstractmethod
    def create(self, address: Address, inputs: Values) -> Values:
        """Creates the resource, and returns its state."""

    @abstractmethod
    def update(self, address: Address, inputs: Values) -> Values:
        """Changes the resource, and returns its state."""

    @abstractmethod
    def delete(self, address: Address) -> None: ...


def as_secret(value: Any) -> Values:
    """Returns a value marked as secret. Pulumi encrypts it in the stack, and masks it in its output."""
    return {_SIGNATURE: _SECRET, "value": value}


def has_unknowns(value: Any) -> bool:
    """Returns whether a part of `value` is an output that a preview does not know yet."""
    if isinstance(value, dict | list):
        return any(map(has_unknowns, value.values() if isinstance(value, dict) else value))
    return bool(value == _UNKNOWN)


def address_in(resource_id: str) -> Address:
    """Returns the address that a resource's ID, such as `partitions train`, stands for."""
    kind, _, key = resource_id.partition(" ")
    return kind, key


@contextlib.contextmanager
def serving(provider: Provider) -> Iterator[dict[str, str]]:
    """Serves `provider` during the block, and yields the environment that makes Pulumi use it.

    Unless the user interrupts it, the block ends only after any write that is under way.
    """
    worker = _Worker()
    server = grpc.server(worker, options=_OPTIONS)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(_Servicer(provider), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    is_interrupted = False
    try:
        yield {"PULUMI_DEBUG_PROVIDERS": f"{PACKAGE}:{port}"}
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        provider.is_read_only = True
        server.stop(None)
        worker.shutdown(wait=not is_interrupted)


class _Worker(Executor):
    """Runs requests in turn on one thread. Unlike a ThreadPoolExecutor, it does not hold up an exit after Ctrl-C."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=(self._work,), name="pulumi-provider", daemon=True)
        self._thread.start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, functools.partial(function, *arguments, **keywords)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._calls.put(None)
        if wait:
            self._thread.join()

    def _work(self) -> None:
        for future, call in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)


def _refuse_other_users(context: Any) -> None:
    _, address, port = context.peer().split(":")
    if is_another_user(address, int(port)):
        log.warning("pulumi: refused a request from another local user's process")
        context.abort(grpc.StatusCode.PERMISSION_DENIED, "this provider serves only the user who started it")


class _Servicer(provider_pb2_grpc.ResourceProviderServicer):
    """Translates between Pulumi's messages and a `Provider`, and logs each step."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._by_token = {model.token: model for model in provider.models.values()}

    def Attach(self, request: Any, context: Any) -> Any:
        return empty_pb2.Empty()

    def Cancel(self, request: Any, context: Any) -> Any:
        return empty_pb2.Empty()

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return proto.PluginInfo(version=VERSION)

    def GetSchema(self, request: Any, context: Any) -> Any:
        return proto.GetSchemaResponse(schema=json.dumps(package_schema(self._provider.models.values())))

    def CheckConfig(self, request: Any, context: Any) -> Any:
        return proto.CheckResponse(inputs=request.news)

    def DiffConfig(self, request: Any, context: Any) -> Any:
        return proto.DiffResponse(changes=proto.DiffResponse.DIFF_NONE)

    def Configure(self, request: Any, context: Any) -> Any:
        # Pulumi then sends plain values, and marks the outputs of secret inputs as secret by itself.
        return proto.ConfigureResponse(acceptSecrets=False)

    def Check(self, request: Any, context: Any) -> Any:
        with self._reporting(context, request.urn.split("::", 3)[-1]):
            inputs = self._provider.check(self._model(request.urn), request.urn, _decoded(request.news))
            return proto.CheckResponse(inputs=_encoded(inputs))

    def Diff(self, request: Any, context: Any) -> Any:
        with self._reporting(context, request.id):
            old, new = _decoded(request.olds), _decoded(request.news)
            changed = sorted(name for name in old | new if old.get(name) != new.get(name))
            if not changed:
                return proto.DiffResponse(changes=proto.DiffResponse.DIFF_NONE)
            # A refresh also asks about the untyped resources in a stack of the first release.
            is_readable = _token_in(request.urn) in self._by_token and not has_unknowns(new)
            is_another = is_readable and describe(self._address(request.urn, new)) != request.id
            detailed = {name: _property_diff(name in old, name in new, is_another) for name in changed}
            return proto.DiffResponse(
                changes=proto.DiffResponse.DIFF_SOME,
                diffs=changed,
                replaces=changed if is_another else [],
                detailedDiff=detailed,
                hasDetailedDiff=True,
            )

    def Read(self, request: Any, context: Any) -> Any:
        if address_in(request.id) in self._provider.as_stored:
            # The caller only gets back what it sent, so the slow search for its user can be spared.
            return proto.ReadResponse(id=request.id, properties=request.properties, inputs=request.properties)
        _refuse_other_users(context)
        with self._reporting(context, request.id):
            found = self._provider.read(address_in(request.id), _decoded(request.properties), _decoded(request.inputs))
            if found is None:
                return proto.ReadResponse()
            return proto.ReadResponse(id=request.id, properties=_encoded(found[0]), inputs=_encoded(found[1]))

    def Create(self, request: Any, context: Any) -> Any:
        with self._reporting(context, request.urn.split("::", 3)[-1]):
            inputs = _decoded(request.properties)
            address = self._address(request.urn, inputs)
        with self._writing(context, "create", describe(address)):
            state = self._provider.create(address, inputs)
            return proto.CreateResponse(id=describe(address), properties=_encoded(state))

    def Update(self, request: Any, context: Any) -> Any:
        with self._writing(context, "update", request.id):
            state = self._provider.update(address_in(request.id), _decoded(request.news))
            return proto.UpdateResponse(properties=_encoded(state))

    def Delete(self, request: Any, context: Any) -> Any:
        with self._writing(context, "delete", request.id):
            self._provider.delete(address_in(request.id))
            return empty_pb2.Empty()

    def _model(self, urn: str) -> type[Properties]:
        if (token := _token_in(urn)) not in self._by_token:
            raise LifecycleError(f"the resource type {token} is not supported")
        return self._by_token[token]

    def _address(self, urn: str, inputs: Values) -> Address:
        return self._model(urn).model_validate(inputs).address

    @contextlib.contextmanager
    def _writing(self, context: Any, action: str, resource_id: str) -> Iterator[None]:
        _refuse_other_users(context)
        with self._reporting(context, resource_id), logged(log, "pulumi", f"{action} {resource_id}"):
            if self._provider.is_read_only or self._provider.failure:
                raise LifecycleError("no change is allowed at this point")
            yield

    @contextlib.contextmanager
    def _reporting(self, context: Any, name: str) -> Iterator[None]:
        """Keeps an error for the command to report. Pulumi gets no details, since it would store and print them."""
        try:
            yield
        except Exception as error:  # Nobody else would see it on this thread.
            self._provider.failure = self._provider.failure or f"{name}: {_cause(error)}"
            context.abort(grpc.StatusCode.UNKNOWN, "lifecycle could not do this, and says why in its own output")


def _token_in(urn: str) -> str:
    return urn.split("::")[2].rpartition("$")[2]


def _cause(error: BaseException) -> str:
    if isinstance(error, ValidationError):  # Its own text quotes the input, which may be secret.
        first = error.errors()[0]
        problem = first.get("ctx", {}).get("error")
        cause = _cause(problem) if isinstance(problem, ProblemError) else first["msg"]
        return f"{first['loc'][0]}: {cause}" if first["loc"] else cause
    if isinstance(error, ProblemError):
        return f"{error.cause}. {error.suggestion}"
    return str(error) if isinstance(error, LifecycleError) else repr(error)


def _property_diff(is_in_old: bool, is_in_new: bool, replaces: bool) -> Any:
    action = "UPDATE" if is_in_old and is_in_new else "ADD" if is_in_new else "DELETE"
    return proto.PropertyDiff(kind=getattr(proto.PropertyDiff, f"{action}_REPLACE" if replaces else action))


def _decoded(message: Any) -> Values:
    values: Values = _with_integers(json_format.MessageToDict(message))
    return values


def _with_integers(value: Any) -> Any:
    """Returns `value` with whole numbers as integers. Pulumi has only floats."""
    if isinstance(value, dict):
        return {key: _with_integers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _encoded(values: Values) -> Any:
    message = struct_pb2.Struct()
    message.update(values)
    return message
