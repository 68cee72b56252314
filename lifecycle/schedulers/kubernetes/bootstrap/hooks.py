"""Kubernetes' hooks in the bootstrap stage, for all that involves both a worker and its controller.

They find which cluster a worker is in, give it a token to join, and decide which nodes are changed first.
"""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.kinds.kubernetes.kind import NAME as KIND
from lifecycle.kinds.probe import probe_program, probe_request
from lifecycle.names import fold
from lifecycle.node.kubernetes import read as probe
from lifecycle.schedulers.bootstrapping import BOOTSTRAP, BootstrapHooks, Converge
from lifecycle.schedulers.kubernetes.bootstrap.cluster import built_kubernetes, kubernetes_nodes
from lifecycle.sdk.document import Work
from lifecycle.sdk.kind import Reading
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.owner import Outcome, Outcomes
from lifecycle.sdk.snapshot import Snapshot

_WORKER, _CONTROL_PLANE = (KIND, probe.WORKER), (KIND, probe.CONTROL_PLANE)
_TOKEN_LIFE = "30m"
_JOIN_COMMAND = re.compile(r"kubeadm join (\S+) --token (\S+)((?:\s+--discovery-token-ca-cert-hash \S+)+)")


class KubernetesHooks(BootstrapHooks):
    def amend_observations(self, work: Work, observations: dict[str, Observation]) -> None:
        members = _controllers_of(
            {name: work[name] for name, observation in observations.items() if observation.state.get(_WORKER)}
        )
        controllers = self._memberships(set(members.values()))
        for node, controller in members.items():
            seen, of_controller = observations[node], controllers[controller]
            if "unreadable" in of_controller:
                del seen.state[_WORKER]
                seen.unreadable[_WORKER] = f"{controller}: {of_controller['unreadable']}"
            elif (fields := seen.state[_WORKER]) and fields["cluster"] == of_controller["cluster"]:
                seen.state[_WORKER] = fields | {"cluster": controller}

    def amend_snapshots(self, work: Work, snapshots: dict[str, Snapshot]) -> None:
        workers = _controllers_of({name: work[name] for name, snapshot in snapshots.items() if not snapshot.error})
        found = self._memberships({*workers, *workers.values()})
        for node, controller in workers.items():
            if why := self._why_worker_is_refused(found[node], controller, found[controller]):
                snapshots[node].refused.setdefault(_WORKER, why)
        for node, snapshot in snapshots.items():
            before = snapshot.resources.get(_CONTROL_PLANE)
            is_new = before and before.fields is None and "documents" in work[node][_CONTROL_PLANE].payload
            if is_new and (why := self._why_no_new_cluster(node)):
                snapshot.refused[_CONTROL_PLANE] = why

    def _why_worker_is_refused(self, worker: Reading, controller: str, of_controller: Reading) -> str | None:
        if "unreadable" in worker or (worker["cluster"] and "unreadable" in of_controller):
            return f"cannot find out which cluster it is in: {worker.get('unreadable') or of_controller['unreadable']}"
        if worker["cluster"] and worker["cluster"] != of_controller["cluster"]:
            return (
                f"the node belongs to {worker['cluster']}, which is not {controller}'s; "
                "if it is to leave that, drain it there and run `kubeadm reset` on it"
            )
        if worker["cluster"] and not built_kubernetes(self._env.site):
            return "without `kubernetes` in bootstrap.yaml it cannot be drained; take it out of `nodes` first"
        return None

    def _why_no_new_cluster(self, controller: str) -> str | None:
        """Returns why no cluster may be created. A reinstalled controller looks new, so its workers are asked."""
        site = self._env.site
        baselines = self._env.baselines(BOOTSTRAP)
        joined = {node for node, baseline in baselines.items() if _WORKER in baseline.entries and node in site.nodes}
        found = self._memberships({controller, *joined, *kubernetes_nodes(site)})
        own = found.pop(controller).get("cluster")
        if others := [node for node, membership in found.items() if membership.get("cluster") not in (None, own)]:
            return (
                f"{fold(others)} still belong to a cluster that {controller} does not have; restore its "
                "/etc/kubernetes and /var/lib/etcd, or give that cluster up with `kubeadm reset` on each of them"
            )
        if not own and (
            silent := [node for node, membership in found.items() if node in joined and "unreadable" in membership]
        ):
            return f"{fold(silent)} had joined a cluster and cannot be asked: {found[silent[0]]['unreadable']}"
        return None

    def ordered_batches(self, work: Work) -> list[Work]:
        """Starts a control plane before its workers join, and stops it after they have left."""
        planes = {name: document[_CONTROL_PLANE] for name, document in work.items() if _CONTROL_PLANE in document}
        if not planes or not _controllers_of(work):
            return [work]
        starting = {name: work[name] for name, plane in planes.items() if plane.fields}
        stopping = {name: work[name] for name, plane in planes.items() if not plane.fields}
        return [
            turn for turn in (starting, {name: work[name] for name in work if name not in planes}, stopping) if turn
        ]

    def converge(self, work: Work, *, write: Converge, check: bool) -> Outcomes:
        """Gives joining workers a token. It is added to their payloads only here, so no journal has it."""
        workers, ready = _controllers_of(work), dict(work)
        failed: Outcomes = {}
        found = self._memberships({*workers, *workers.values()})
        with contextlib.ExitStack() as tokens:
            for controller in set(workers.values()):
                own_workers = [node for node in workers if workers[node] == controller]
                extra = {"cluster": found[controller].get("cluster")}
                try:
                    if "unreadable" in found[controller]:
                        raise TargetError(found[controller]["unreadable"])
                    if not check and any(
                        work[node][_WORKER].fields and not found[node].get("joined") for node in own_workers
                    ):
                        extra["invitation"] = tokens.enter_context(self._join_token(controller))
                except TargetError as error:
                    failed |= {node: Outcome(error=f"{controller}: {error}") for node in own_workers}
                for node in own_workers:
                    resource = work[node][_WORKER]
                    ready[node] = work[node] | {_WORKER: replace(resource, payload=resource.payload | extra)}
            possible = {name: document for name, document in ready.items() if name not in failed}
            return failed | (write(possible) if possible else {})

    @contextlib.contextmanager
    def _join_token(self, controller: str) -> Iterator[dict[str, Any]]:
        """Yields kubeadm's `discovery.bootstrapToken`. The token is deleted afterwards, and expires if that fails."""
        transport, kubeconfig = self._env.connections.ssh, f"--kubeconfig={probe.ADMIN_CONF}"
        create = ["create", f"--ttl={_TOKEN_LIFE}", "--description=lifecycle", "--print-join-command", kubeconfig]
        done = transport.run(controller, ["kubeadm", "token", *create], timeout=120)
        if done.status or not (command := _JOIN_COMMAND.search(done.stdout)):
            errors = re.sub(r"(?m)^To see the stack trace.*", "", done.stderr)
            raise TargetError(f"kubeadm made no token: {replace(done, stdout='', stderr=errors).complaint}")
        endpoint, token, hashes = command.groups()
        try:
            yield {"apiServerEndpoint": endpoint, "token": token, "caCertHashes": hashes.split()[1::2]}
        finally:
            with contextlib.suppress(TargetError):
                # Name it by its public half, since sudo logs command lines.
                transport.run(controller, ["kubeadm", "token", "delete", kubeconfig, token.partition(".")[0]])

    def _memberships(self, nodes: Collection[str]) -> dict[str, Reading]:
        """Returns which cluster each node is in, or why it is `unreadable`."""
        request = probe_request({KIND: {probe.WORKER: None}})
        requests = {node: request for node in nodes if node in self._env.site.nodes}
        answers = self._env.connections.ssh.ask_each(probe_program([KIND]), requests, 120) if requests else {}
        return {node: {"unreadable": "it is no longer in site.yaml"} for node in nodes} | {
            node: {"unreadable": str(answer)}
            if isinstance(answer, TargetError)
            else answer["kinds"][KIND][probe.WORKER]
            for node, answer in answers.items()
        }


def _controllers_of(work: Work) -> dict[str, str]:
    """Returns the controller of each target whose membership as a worker is part of the work."""
    return {name: document[_WORKER].payload["controller"] for name, document in work.items() if _WORKER in document}
