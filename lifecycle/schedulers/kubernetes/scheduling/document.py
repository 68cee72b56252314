"""Compiles Kubernetes' part of scheduling.yaml into the document of its controller."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lifecycle.schedulers.bootstrapping import Leaves
from lifecycle.schedulers.kubernetes.bootstrap.cluster import built_kubernetes, kubernetes_access, kubernetes_nodes
from lifecycle.schedulers.kubernetes.scheduling import charts, manifests
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.gpu_operator import with_quotas_enforced
from lifecycle.schedulers.kubernetes.scheduling.model import KubernetesSettings
from lifecycle.schedulers.kubernetes.scheduling.objects import (
    NODE_LABELS,
    NODE_TAINTS,
    address_of,
    manifest_for,
    object_resource,
)
from lifecycle.schedulers.kubernetes.scheduling.tenants import POOL_LABEL_PREFIX, tenant_objects
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.sdk.document import Document, Resource
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site
from lifecycle.site.yaml_source import KeyPath

_SYSTEM_NAMESPACE = re.compile(r"default|kube-.*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)


@dataclass(frozen=True)
class _Batch:
    """The objects from one tenant, manifest file or chart."""

    path: KeyPath
    origin: str
    objects: list[Object]
    namespace: str = "default"
    secrets: frozenset[str] = frozenset()


def kubernetes_pools(site: Site) -> dict[str, list[str]]:
    """Returns the tenants that Kubernetes has, each with those of its nodes that are in the cluster."""
    nodes, tenants = kubernetes_nodes(site), site.configs[SCHEDULING].tenants
    pools = {name: [node for node in site.select(tenant.nodes) if node in nodes] for name, tenant in tenants.items()}
    return {name: pool for name, pool in pools.items() if pool}


def kubernetes_documents(inputs: Inputs, leaves: Leaves) -> dict[str, Document]:
    """Returns the controller's document, or nothing if scheduling.yaml declares nothing for Kubernetes."""
    site, source = inputs.site, inputs.site.sources[SCHEDULING]
    config = site.configs[SCHEDULING]
    access, nodes = kubernetes_access(site), kubernetes_nodes(site)
    pools = kubernetes_pools(site)
    if not (pools or "kubernetes" in config.model_fields_set):
        return {}
    if not access:
        if "bootstrap" in site.configs or "bootstrap" not in site.sources:
            advice = "Add `kubernetes` to bootstrap.yaml, or `kubernetes: {controller: NODE}` to site.yaml."
            source.report(["kubernetes"], "the site has no Kubernetes", advice)
        return {}
    for name in filter(_SYSTEM_NAMESPACE.fullmatch, pools):
        source.report(("tenants", name), f"the namespace {name} is Kubernetes' own", "Choose another name.")
    batches = [
        _Batch(("tenants", name), f"the tenant {name}", list(tenant_objects(name, tenant, config.kubernetes)))
        for name, tenant in config.tenants.items()
        if name in pools
    ]
    for batch in _manifests_and_charts(inputs, config.kubernetes):
        batches.append(replace(batch, objects=list(map(with_quotas_enforced, batch.objects))) if pools else batch)
    document = _objects(site, batches)
    # Unless `nodes` selects it, the controller need not be a node of the cluster.
    known = nodes if built_kubernetes(site) or access.nodes else nodes - {access.controller}
    document |= _nodes(site, leaves, known.union(*pools.values()), pools, config.kubernetes.taint)
    return {access.controller: document} if access.controller in site.nodes else {}


def _manifests_and_charts(inputs: Inputs, settings: KubernetesSettings) -> list[_Batch]:
    references, source, batches = inputs.references, inputs.site.sources[SCHEDULING], []
    path: KeyPath
    for index, entry in enumerate(settings.manifests):
        path = ("kubernetes", "manifests", index)
        try:
            for name in manifests.files_in(references, entry):
                if not (objects := manifests.objects_in(references.read_file(name), name)):
                    advice = "Restore the file. To delete the objects that it had, remove it."
                    raise ProblemError(f"{name} holds no object", advice)
                batches.append(_Batch(path, name, objects))
        except ProblemError as error:
            source.report(path, error.cause, error.suggestion)
    for release, chart in settings.charts.items():
        path = ("kubernetes", "charts", release)
        try:
            objects, secrets = charts.render(release, chart, references), charts.secrets_of(chart, references)
            batches.append(_Batch(path, f"the chart {release}", objects, chart.namespace, secrets))
        except ProblemError as error:
            source.report(path, error.cause, error.suggestion)
    scopes = manifests.scopes_in(manifest for batch in batches for manifest in batch.objects)
    return [
        replace(batch, objects=manifests.in_their_namespaces(batch.objects, batch.namespace, scopes))
        for batch in batches
    ]


def _objects(site: Site, batches: Sequence[_Batch]) -> Document:
    source, origins = site.sources[SCHEDULING], {}
    document: Document = {}
    for batch in batches:
        for manifest in batch.objects:
            address = address_of(manifest)
            if address not in document:
                document[address] = object_resource(manifest, source.place(*batch.path), batch.secrets)
                origins[address] = batch.origin
            elif document[address].payload["manifest"] != manifest:
                cause = f"{address[1]} of {batch.origin} is declared differently by {origins[address]}"
                source.report(batch.path, cause, "Keep one of them.")
    for batch in (batch for batch in batches if not _SYSTEM_NAMESPACE.fullmatch(batch.namespace)):
        namespace = manifest_for("v1", "Namespace", batch.namespace)
        document.setdefault(address_of(namespace), object_resource(namespace, source.place(*batch.path)))
    return document


def _nodes(
    site: Site, leaves: Leaves, nodes: Collection[str], pools: Mapping[str, list[str]], taint: str | None
) -> Document:
    """Returns the nodes' labels and taints."""
    source, tenants = site.sources[SCHEDULING], dict[str, list[str]]()
    for name, pool in pools.items():
        for node in pool:
            tenants.setdefault(node, []).append(name)
    document: Document = {}
    invalid = set()
    for node in (name for name in site.nodes if name in nodes):
        labels = dict(_position_labels(site, leaves, node)) | {
            POOL_LABEL_PREFIX + name: "true" for name in tenants.get(node, ())
        }
        invalid |= {value for value in labels.values() if not _LABEL_VALUE.fullmatch(value)}
        if labels:
            document[NODE_LABELS, node] = Resource(labels, place=source.place("tenants"))
        if taint and node in tenants:
            document[NODE_TAINTS, f"{node}/{taint}"] = Resource({"effect": "NoSchedule"}, place=source.place("tenants"))
    for value in sorted(invalid):
        advice = "Rename that rack or switch: up to 63 characters, the first and last a letter or digit."
        source.report([], f"{value!r} cannot be the value of a node's label", advice)
    return document


def _position_labels(site: Site, leaves: Leaves, node: str) -> Iterator[tuple[str, str]]:
    if rack := site.nodes[node].rack:
        yield "lifecycle/rack", rack
    for rail, leaf in leaves.get(node, {}).items():
        yield f"lifecycle/rail-{rail}", leaf
