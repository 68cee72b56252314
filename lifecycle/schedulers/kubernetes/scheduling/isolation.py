"""Checks with real pods that tenants are isolated. The API server also accepts a policy that nothing enforces."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from lifecycle.errors import TargetError
from lifecycle.host.parallel import map_in_parallel
from lifecycle.names import brief
from lifecycle.schedulers.kubernetes.api import Kind, KubernetesApi
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_access
from lifecycle.schedulers.kubernetes.client import kubernetes_api
from lifecycle.schedulers.kubernetes.nodes import NodeList, readiness
from lifecycle.schedulers.kubernetes.scheduling.document import kubernetes_pools
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.gpu_operator import ACCEPTS_VARIABLE, VISIBLE_DEVICES
from lifecycle.schedulers.kubernetes.scheduling.model import Egress, KubernetesTenant, port_parts
from lifecycle.schedulers.kubernetes.scheduling.probes import OUTSIDE, NodeFullError, Probes, remove_leftovers
from lifecycle.schedulers.kubernetes.scheduling.tenants import POOL_LABEL_PREFIX
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_AT_ONCE = 8
_RUNTIME_CLASS = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", False)
_PORT = 8080
_CONTROL_FAILED, _GOT_THROUGH = 40, 41
_SERVER = f"exec httpd -f -p {_PORT} -h /dev/shm"
_LISTENS = {"readinessProbe": {"tcpSocket": {"port": _PORT}, "periodSeconds": 1}}
# A CNI may take some seconds to apply a policy to a new pod. `control` proves that the network works at all.
_CLIENT = f"""
reaches() {{ printf 'GET / HTTP/1.0\\r\\n\\r\\n' | timeout 2 nc "$1" {_PORT} | grep -q '^HTTP/1.. 404'; }}
control() {{ for try in 1 2 3 4 5; do reaches "$ALLOWED" && return; sleep 1; done; exit {_CONTROL_FAILED}; }}
control
[ -n "$FORBIDDEN" ] || exit 0
for try in 1 2 3 4 5 6; do
    reaches "$FORBIDDEN" || reaches "$FORBIDDEN" || {{ control; exit 0; }}
    sleep 1
done
exit {_GOT_THROUGH}
"""
_LOOKS_FOR_GPUS = f'for device in /dev/nvidia[0-9]*; do [ ! -e "$device" ] || exit {_GOT_THROUGH}; done'

_Outcome = tuple[Verdict, str]


@dataclass(frozen=True)
class _Test:
    tenant: str
    settings: KubernetesTenant
    node: Object
    api: KubernetesApi
    probes: Probes


def network_isolation(env: Environment, scope: CheckScope) -> list[Finding]:
    """Checks that no connection enters or leaves a tenant's namespace, except as its policy allows."""
    return _for_each_tenant(env, scope, _try_network, depends_on=lambda name, _: name)


def gpu_isolation(env: Environment, scope: CheckScope) -> list[Finding]:
    """Checks that a pod gets no GPU unless it asks for one as a resource."""
    return _for_each_tenant(env, scope, _try_gpus, depends_on=lambda _, tenant: _needs_gpus(tenant))


def _for_each_tenant(
    env: Environment,
    scope: CheckScope,
    attempt: Callable[[_Test], _Outcome],
    depends_on: Callable[[str, KubernetesTenant], Hashable],
) -> list[Finding]:
    """Tests one node of each pool. Tenants with the same node and the same `depends_on` share a test.

    Tenants with the same outcome share a finding.
    """
    site, access = env.site, kubernetes_access(env.site)
    if not scope.is_asked_for or not access or access.controller not in scope.targets:
        return []
    api, config, pools = kubernetes_api(env, access), site.configs[SCHEDULING], kubernetes_pools(site)
    try:
        remove_leftovers(api)
        nodes = NodeList(api)
    except TargetError as error:
        return [Finding(access.controller, Verdict.UNKNOWN, str(error))]

    chosen = {tenant: _node_to_try(nodes, pool) for tenant, pool in pools.items()}
    sharing: dict[Hashable, list[str]] = {}
    for tenant, name in chosen.items():
        sharing.setdefault((name, depends_on(tenant, config.tenants[tenant])), []).append(tenant)

    def outcome_for(tenants: list[str]) -> _Outcome:
        tenant = tenants[0]
        if not (name := chosen[tenant]) or not (node := nodes.get(name)):
            return Verdict.UNKNOWN, "no node of the pool is Ready"
        try:
            with Probes(api, config.kubernetes.check_image, node["metadata"]["name"]) as probes:
                verdict, detail = attempt(_Test(tenant, config.tenants[tenant], node, api, probes))
        except TargetError as error:
            verdict, detail = Verdict.BUSY if isinstance(error, NodeFullError) else Verdict.UNKNOWN, str(error)
        return verdict, f"on {name}, {detail}"

    by_outcome: dict[_Outcome, list[str]] = {}
    for tenants, outcome in zip(
        sharing.values(), map_in_parallel(outcome_for, sharing.values(), _AT_ONCE), strict=True
    ):
        by_outcome.setdefault(outcome, []).extend(tenants)
    return [
        Finding(access.controller, verdict, f"{brief(tenants)}: {detail}")
        for (verdict, detail), tenants in by_outcome.items()
    ]


def _node_to_try(nodes: NodeList, pool: list[str]) -> str | None:
    """Returns a Ready node of the pool. It prefers one that is not cordoned, and then one with GPUs."""
    ready = {name: node for name in pool if (node := nodes.get(name)) and readiness(node) == "True"}
    ranks = {name: (node["spec"].get("unschedulable", False), not _has_gpus(node)) for name, node in ready.items()}
    return min(ranks, key=ranks.__getitem__, default=None)


def _try_network(test: _Test) -> _Outcome:
    """Each side has a server, which its own client must reach and the other side's must not.

    All four pods are on one node, so that a broken route between nodes cannot pass for a policy.
    """
    probes, tenant = test.probes, test.tenant
    selectors = {tenant: {POOL_LABEL_PREFIX + tenant: "true"}, OUTSIDE: {}}
    servers = {side: probes.start(side, _SERVER, _LISTENS, nodeSelector=selectors[side]) for side in selectors}
    addresses = {side: probes.address_of(server) for side, server in servers.items()}
    may_leave = any(_allows(rule, addresses[OUTSIDE]) for rule in test.settings.egress)
    forbidden = {tenant: "" if may_leave else addresses[OUTSIDE], OUTSIDE: addresses[tenant]}
    clients = {
        side: probes.start(
            side, _CLIENT, _with_variables(ALLOWED=addresses[side], FORBIDDEN=forbidden[side]), nodeSelector=selector
        )
        for side, selector in selectors.items()
    }
    codes = {side: probes.exit_code_of(client) for side, client in clients.items()}
    ways = {
        OUTSIDE: f"a pod in {OUTSIDE} reached one of the tenant's",
        tenant: f"the tenant's reached one in {OUTSIDE}",
    }
    if open_ways := [way for side, way in ways.items() if codes[side] == _GOT_THROUGH]:
        return (
            Verdict.FAILED,
            f"{' and '.join(open_ways)}; the CNI enforces no network policy, or another one allows it",
        )
    for side, code in codes.items():
        if code:
            why = "could not reach another there" if code == _CONTROL_FAILED else f"ended with exit code {code}"
            return Verdict.UNKNOWN, f"a pod in {side} {why}, so a refused connection proves nothing"
    tried = "in are refused (`egress` allows the one out)" if may_leave else "in and out are refused"
    return Verdict.PASSED, f"connections {tried}, and those inside work"


def _allows(rule: Egress, address: str) -> bool:
    is_there = ip_address(address) in ip_network(rule.network) if rule.network else rule.namespace == OUTSIDE
    ports = (first <= _PORT <= last and protocol == "TCP" for first, last, protocol in map(port_parts, rule.ports))
    return is_there and (not rule.ports or any(ports))


def _try_gpus(test: _Test) -> _Outcome:
    """Starts pods that name all GPUs in their environment, as CUDA's images do. No admission policy sees an image's."""
    if _needs_gpus(test.settings) and not _has_gpus(test.node):
        return Verdict.UNKNOWN, "Kubernetes has no GPU to give out, so there is nothing to try yet"
    # Only newer runtimes say which handlers they have.
    handlers = [handler.get("name") for handler in test.node["status"].get("runtimeHandlers", ())]
    classes = [
        runtime_class["metadata"]["name"]
        for runtime_class in test.api.each(_RUNTIME_CLASS)
        if runtime_class["handler"].startswith("nvidia") and (not handlers or runtime_class["handler"] in handlers)
    ]
    asks_for_all = _with_variables(**{VISIBLE_DEVICES: "all"})
    pods = {
        f"the runtime class {name}" if name else "the default runtime": test.probes.start(
            OUTSIDE, _LOOKS_FOR_GPUS, asks_for_all, runtimeClassName=name
        )
        for name in (None, *classes)
    }
    for runtime, pod in pods.items():
        if (code := test.probes.exit_code_of(pod)) == _GOT_THROUGH:
            return Verdict.FAILED, (
                f"a pod that asked for no GPU got them through {VISIBLE_DEVICES}, with {runtime}, so no quota holds; "
                f"NVIDIA's container toolkit needs {ACCEPTS_VARIABLE}=false"
            )
        if code:
            return Verdict.UNKNOWN, f"a pod with {runtime} ended with exit code {code}"
    return Verdict.PASSED, f"{VISIBLE_DEVICES} gives a pod no GPU, with {' or '.join(pods)}"


def _needs_gpus(tenant: KubernetesTenant) -> bool:
    return bool(tenant.gpus or tenant.mig)


def _has_gpus(node: Object) -> bool:
    offered = node["status"].get("allocatable", {})
    return any(name.startswith("nvidia.com/") and count != "0" for name, count in offered.items())


def _with_variables(**values: str) -> Object:
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}
