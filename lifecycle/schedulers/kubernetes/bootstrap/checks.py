"""Checks that Kubernetes reports its nodes as Ready."""

import json
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.node.kubernetes.read import kubectl_argv
from lifecycle.schedulers.bootstrapping import BOOTSTRAP
from lifecycle.schedulers.kubernetes.bootstrap.model import Kubernetes
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import finding, poll_findings
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_WAIT_SECONDS = 180


def ready(env: Environment, scope: CheckScope) -> list[Finding]:
    config: Kubernetes = env.site.configs[BOOTSTRAP].kubernetes
    controller = config.controller
    members = {controller, *env.site.select(config.nodes)}
    nodes = [name for name in scope.targets if name in members]
    if not nodes or controller in scope.unsettled:
        return [Finding(node, Verdict.UNKNOWN, f"the controller {controller} is not ready") for node in nodes]

    def check() -> list[Finding]:
        try:
            done = env.connections.ssh.run(controller, kubectl_argv("get", "--raw", "/api/v1/nodes"))
        except TargetError as error:
            return [Finding(node, Verdict.UNKNOWN, f"{controller}: {error}") for node in nodes]
        if done.status:
            return [Finding(node, Verdict.UNKNOWN, f"kubectl on {controller}: {done.complaint}") for node in nodes]
        statuses = {item["metadata"]["name"]: item["status"] for item in json.loads(done.stdout)["items"]}
        return [finding(node, _problems(statuses.get(node)), "Kubernetes has it as Ready") for node in nodes]

    return poll_findings(scope, _WAIT_SECONDS, check)


def _problems(status: dict[str, Any] | None) -> list[str]:
    if status is None:
        return ["Kubernetes has no such node"]
    condition: dict[str, str] = next((entry for entry in status.get("conditions", ()) if entry["type"] == "Ready"), {})
    if condition.get("status") == "True":
        return []
    return [f"Kubernetes has it as not Ready: {condition.get('message', 'its kubelet has not reported')}"]
