"""Turns each tenant into a namespace with its quota, network policy, roles, admission policy and queues."""

import json
from collections.abc import Iterator

from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.gpu_operator import VISIBLE_DEVICES
from lifecycle.schedulers.kubernetes.scheduling.model import (
    Egress,
    KubernetesSettings,
    KubernetesTenant,
    Kueue,
    port_parts,
)
from lifecycle.schedulers.kubernetes.scheduling.objects import KUEUE, manifest_for

TENANT_LABEL = "lifecycle/tenant"
POOL_LABEL_PREFIX = "tenant.lifecycle/"
_OWN = "tenant"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_RBAC, _ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io/v1"
_READ = ["get", "list", "watch"]
_WRITE = [*_READ, "create", "update", "patch", "delete", "deletecollection"]
# With the built-in role `edit`, a member could delete the network policy.
_RULES = (
    ([""], ["pods", "services", "configmaps", "secrets", "persistentvolumeclaims", "serviceaccounts"], _WRITE),
    ([""], ["pods/exec", "pods/attach", "pods/portforward"], ["get", "create"]),
    ([""], ["pods/log", "events", "resourcequotas", "limitranges"], _READ),
    (["apps"], ["deployments", "deployments/scale", "replicasets", "statefulsets", "statefulsets/scale"], _WRITE),
    (["batch"], ["jobs", "cronjobs"], _WRITE),
    (["networking.k8s.io"], ["networkpolicies"], _READ),
    ([KUEUE], ["localqueues", "workloads"], _READ),
)
# Kueue admits no work that asks for a resource which its queue does not list.
_WITHOUT_LIMIT = {"cpu": "1M", "memory": "1Ei", "ephemeral-storage": "1Ei"}


def tenant_objects(name: str, tenant: KubernetesTenant, settings: KubernetesSettings) -> Iterator[Object]:
    tolerations = [{"key": settings.taint, "operator": "Exists", "effect": "NoSchedule"}] if settings.taint else []
    yield _namespace(name, tenant, tolerations)
    hard = {f"requests.{resource}": amount for resource, amount in _limits(tenant).items()}
    yield manifest_for("v1", "ResourceQuota", _OWN, name, spec={"hard": hard})
    yield _network_policy(name, tenant.egress)
    # As in Slurm, a higher priority goes first in the queue and ends nobody's running work.
    yield manifest_for(
        "scheduling.k8s.io/v1", "PriorityClass", f"{_OWN}-{name}", value=tenant.priority, preemptionPolicy="Never"
    )
    yield from _access(name, tenant)
    if settings.admission_policy:
        yield from _admission(name, tenant)
    if settings.kueue:
        yield from _queues(name, tenant, settings.kueue, tolerations)


def gpu_resources(tenant: KubernetesTenant) -> dict[str, str]:
    """Returns the tenant's GPU quotas, under the resource names of the device plugin's `mixed` strategy."""
    migs = {f"nvidia.com/mig-{profile.replace('+', '.')}": str(count) for profile, count in sorted(tenant.mig.items())}
    return {"nvidia.com/gpu": str(tenant.gpus)} | migs


def _limits(tenant: KubernetesTenant) -> dict[str, str]:
    return dict(sorted(tenant.limits.items())) | gpu_resources(tenant)


def _namespace(name: str, tenant: KubernetesTenant, tolerations: list[dict[str, str]]) -> Object:
    namespace = manifest_for("v1", "Namespace", name)
    namespace["metadata"] |= {
        "labels": {TENANT_LABEL: name, "pod-security.kubernetes.io/enforce": tenant.pod_security},
        # For the admission plugins PodNodeSelector and PodTolerationRestriction.
        "annotations": {
            "scheduler.alpha.kubernetes.io/node-selector": f"{POOL_LABEL_PREFIX}{name}=true",
            "scheduler.alpha.kubernetes.io/defaultTolerations": json.dumps(tolerations),
        },
    }
    return namespace


def _network_policy(name: str, stated: list[Egress]) -> Object:
    itself: list[Object] = [{"podSelector": {}}]
    rules = [Egress(namespace="kube-system", ports=["53/udp", "53/tcp"]), *stated]
    spec = {
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": itself}],
        "egress": [{"to": itself}, *map(_egress_rule, rules)],
    }
    return manifest_for("networking.k8s.io/v1", "NetworkPolicy", _OWN, name, spec=spec)


def _egress_rule(rule: Egress) -> Object:
    peer: Object = {"ipBlock": {"cidr": rule.network}} if rule.network else _in_namespace(rule.namespace or "")
    ports = [
        {"port": first, "protocol": protocol} | ({"endPort": last} if last > first else {})
        for first, last, protocol in map(port_parts, rule.ports)
    ]
    return {"to": [peer]} | ({"ports": ports} if ports else {})


def _in_namespace(name: str) -> Object:
    return {"namespaceSelector": {"matchLabels": {_NAMESPACE_NAME: name}}}


def _access(name: str, tenant: KubernetesTenant) -> Iterator[Object]:
    rules = [{"apiGroups": groups, "resources": resources, "verbs": verbs} for groups, resources, verbs in _RULES]
    yield manifest_for(f"{_RBAC}/v1", "Role", _OWN, name, rules=rules)
    subjects = [
        {"apiGroup": _RBAC, "kind": kind, "name": subject}
        for kind, names in (("User", tenant.members), ("Group", tenant.groups))
        for subject in sorted(set(names))
    ]
    role = {"apiGroup": _RBAC, "kind": "Role", "name": _OWN}
    yield manifest_for(f"{_RBAC}/v1", "RoleBinding", _OWN, name, roleRef=role, subjects=subjects)


def _admission(name: str, tenant: KubernetesTenant) -> Iterator[Object]:
    """Yields a policy against what a quota allows: other pools, other priority classes, and other ways to get GPUs."""
    label, own, allowed = POOL_LABEL_PREFIX + name, f"{_OWN}-{name}", list(_limits(tenant))
    containers = "(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))"
    rules = {
        f"has(object.spec.nodeSelector) && '{label}' in object.spec.nodeSelector": (
            f'a pod of {name} must stay on its pool: add nodeSelector {{{label}: "true"}}'
        ),
        f"!has(object.spec.priorityClassName) || !object.spec.priorityClassName.matches('^(system|{_OWN})-') "
        f"|| object.spec.priorityClassName == '{own}'": f"the priority class of {name} is {own}",
        f"{containers}.all(c, !has(c.resources) || !has(c.resources.limits) || c.resources.limits.all(r, "
        f"!r.startsWith('nvidia.com/') || r in {json.dumps(allowed)}))": (
            f"{name} has a quota only for {', '.join(gpu_resources(tenant))}"
        ),
        f"{containers}.all(c, !has(c.env) || c.env.all(e, e.name != '{VISIBLE_DEVICES}' "
        "|| (!has(e.valueFrom) && (!has(e.value) || e.value in ['', 'void', 'none']))))": (
            f"{VISIBLE_DEVICES} would get round the quota of {name}: leave it out, and ask for nvidia.com/gpu"
        ),
        "!has(object.metadata.annotations) || object.metadata.annotations.all(a, !a.contains('cdi.k8s.io/'))": (
            f"an annotation under cdi.k8s.io would get round the quota of {name}: ask for nvidia.com/gpu"
        ),
    }
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [pods], **_in_namespace(name)},
        "validations": [{"expression": expression, "message": message} for expression, message in rules.items()],
    }
    yield manifest_for(_ADMISSION, "ValidatingAdmissionPolicy", own, spec=policy)
    binding = {"policyName": own, "validationActions": ["Deny"]}
    yield manifest_for(_ADMISSION, "ValidatingAdmissionPolicyBinding", own, spec=binding)


def _queues(name: str, tenant: KubernetesTenant, kueue: Kueue, tolerations: list[dict[str, str]]) -> Iterator[Object]:
    version = f"{KUEUE}/{kueue.api_version}"
    flavor: Object = {"nodeLabels": {POOL_LABEL_PREFIX + name: "true"}}
    yield manifest_for(
        version, "ResourceFlavor", name, spec=flavor | ({"tolerations": tolerations} if tolerations else {})
    )
    quotas = _WITHOUT_LIMIT | dict.fromkeys(kueue.other_resources, "1E") | _limits(tenant)
    resources = [{"name": resource, "nominalQuota": amount} for resource, amount in quotas.items()]
    group = {"coveredResources": list(quotas), "flavors": [{"name": name, "resources": resources}]}
    yield manifest_for(version, "ClusterQueue", name, spec={**_in_namespace(name), "resourceGroups": [group]})
    # Work that names no queue goes to the one called `default`.
    yield manifest_for(version, "LocalQueue", "default", name, spec={"clusterQueue": name})
