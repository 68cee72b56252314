"""Checks with real pods that tenants are kept apart: the API server takes a policy that nothing enforces."""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from lifecycle.errors import TargetError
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
_NO_CONTROL, _GOT_THROUGH = 40, 41
_SERVER = f"exec httpd -f -p {_PORT} -h /dev/shm"
_LISTENS = {"readinessProbe": {"tcpSocket": {"port": _PORT}, "periodSeconds": 1}}
# A CNI may take some seconds to apply a policy to a new pod. The control comes before and after the refusals.
_CLIENT = f"""
reaches() {{ printf 'GET / HTTP/1.0\\r\\n\\r\\n' | timeout 2 nc "$1" {_PORT} | grep -q '^HTTP/1.. 404'; }}
control() {{ for try in 1 2 3 4 5; do reaches "$ALLOWED" && return; sleep 1; done; exit {_NO_CONTROL}; }}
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
class _Trial:
    tenant: str
    settings: KubernetesTenant
    node: Object
    api: KubernetesApi
    probes: Probes


def network_isolation(env: Environment, scope: CheckScope) -> list[Finding]:
    return _for_each_tenant(env, scope, _try_network, depends_on=lambda name, _: name)


def gpu_isolation(env: Environment, scope: CheckScope) -> list[Finding]:
    return _for_each_tenant(env, scope, _try_gpus, depends_on=lambda _, tenant: _needs_gpus(tenant))


def _for_each_tenant(
    env: Environment,
    scope: CheckScope,
    attempt: Callable[[_Trial], _Outcome],
    depends_on: Callable[[str, KubernetesTenant], Hashable],
) -> list[Finding]:
    """Tries one node of each pool, once for the tenants that are equal in `depends_on`. Folds those that fare alike."""
    site, access = env.site, kubernetes_access(env.site)
    if not scope.is_asked_for or not access or access.controller not in scope.targets:
        return []
    api, config, pools = kubernetes_api(env, access), site.configs[SCHEDULING], kubernetes_pools(site)
    try:
        remove_leftovers(api)
        nodes = NodeList(api)
    except TargetError as error:
        return [Finding(access.controller, Verdict.UNKNOWN, str(error))]

    chosen = {tenant: _node_to_try(nodes, its) for tenant, its in pools.items()}
    sharing: dict[Hashable, list[str]] = {}
    for tenant, name in chosen.items():
        sharing.setdefault((name, depends_on(tenant, config.tenants[tenant])), []).append(tenant)

    def outcome_for(tenants: list[str]) -> _Outcome:
        tenant = tenants[0]
        if not (name := chosen[tenant]) or not (node := nodes.get(name)):
            return Verdict.UNKNOWN, "no node of the pool is Ready"
        try:
            with Probes(api, config.kubernetes.check_image, node["metadata"]["name"]) as probes:
                verdict, detail = attempt(_Trial(tenant, config.tenants[tenant], node, api, probes))
        except TargetError as error:
            verdict, detail = Verdict.BUSY if isinstance(error, NodeFullError) else Verdict.UNKNOWN, str(error)
        return verdict, f"on {name}, {detail}"

    alike: dict[_Outcome, list[str]] = {}
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for tenants, outcome in zip(sharing.values(), pool.map(outcome_for, sharing.values()), strict=True):
            alike.setdefault(outcome, []).extend(tenants)
    finally:
        pool.shutdown(cancel_futures=True)
    return [Finding(access.controller, verdict, f"{brief(its)}: {detail}") for (verdict, detail), its in alike.items()]


def _node_to_try(nodes: NodeList, pool: list[str]) -> str | None:
    ready = {name: node for name in pool if (node := nodes.get(name)) and readiness(node) == "True"}
    ranks = {name: (node["spec"].get("unschedulable", False), not _has_gpus(node)) for name, node in ready.items()}
    return min(ranks, key=ranks.__getitem__, default=None)


def _try_network(trial: _Trial) -> _Outcome:
    """Each side has a server, which its own client must reach and the other side's must not.

    All four pods are on one node, so that a broken route between nodes cannot pass for a policy.
    """
    probes, tenant = trial.probes, trial.tenant
    selectors = {tenant: {POOL_LABEL_PREFIX + tenant: "true"}, OUTSIDE: {}}
    servers = {side: probes.start(side, _SERVER, _LISTENS, nodeSelector=selectors[side]) for side in selectors}
    addresses = {side: probes.address_of(server) for side, server in servers.items()}
    may_leave = any(_allows(rule, addresses[OUTSIDE]) for rule in trial.settings.egress)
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
            why = "could not reach another there" if code == _NO_CONTROL else f"ended with exit code {code}"
            return Verdict.UNKNOWN, f"a pod in {side} {why}, so a refused connection proves nothing"
    tried = "in are refused (`egress` allows the one out)" if may_leave else "in and out are refused"
    return Verdict.PASSED, f"connections {tried}, and those inside work"


def _allows(rule: Egress, address: str) -> bool:
    is_there = ip_address(address) in ip_network(rule.network) if rule.network else rule.namespace == OUTSIDE
    ports = (first <= _PORT <= last and protocol == "TCP" for first, last, protocol in map(port_parts, rule.ports))
    return is_there and (not rule.ports or any(ports))


def _try_gpus(trial: _Trial) -> _Outcome:
    """The pods stand for a tenant's whose image sets the variable, as CUDA's do. No admission policy sees that."""
    if _needs_gpus(trial.settings) and not _has_gpus(trial.node):
        return Verdict.UNKNOWN, "Kubernetes has no GPU to give out, so there is nothing to try yet"
    # Only newer runtimes say which handlers they have.
    handlers = [each.get("name") for each in trial.node["status"].get("runtimeHandlers", ())]
    classes = [
        each["metadata"]["name"]
        for each in trial.api.each(_RUNTIME_CLASS)
        if each["handler"].startswith("nvidia") and (not handlers or each["handler"] in handlers)
    ]
    asks_for_all = _with_variables(**{VISIBLE_DEVICES: "all"})
    pods = {
        f"the runtime class {name}" if name else "the default runtime": trial.probes.start(
            OUTSIDE, _LOOKS_FOR_GPUS, asks_for_all, runtimeClassName=name
        )
        for name in (None, *classes)
    }
    for runtime, pod in pods.items():
        if (code := trial.probes.exit_code_of(pod)) == _GOT_THROUGH:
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
