"""Evaluates nodes by a Prometheus query, against a limit or against nodes that the run has not changed."""

import math
import statistics
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from lifecycle.engine.failures import NO_TARGET
from lifecycle.engine.plan.waves import profiles_of
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.runs import find_run
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.host import http
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.gates import Gate, Query
from lifecycle.site.site import Site

Series = list[tuple[dict[str, str], float]]
_DEFAULT_LABEL = "instance"
_LOGGED_CHARACTERS = 4000


class _NoAnswerError(LifecycleError):
    """The query has no usable answer."""


def evaluate_query(
    workspace: Workspace, progress: RunProgress, gate: Gate, query: Query, nodes: Sequence[str]
) -> dict[str, str | None]:
    """Returns why each node fails the gate, or None if it passes."""
    try:
        series = _ask(workspace, query, gate.timeout)
        label = query.label or _DEFAULT_LABEL
        by_node = bool(query.label or query.compares or any(label in labels for labels, _ in series))
        if not series:
            return {NO_TARGET: "the query gave no data"}
        if not (nodes and by_node) and not query.compares:
            return {NO_TARGET: next(_beyond_limits(query, [value for _, value in series]), None)}
        values = _by_node(workspace.site, label, series)
        if not (nodes := nodes or list(values)):
            return {NO_TARGET: f"the query gave no data for any node (by the label `{label}`)"}
        references = _references(workspace, progress, gate, query, nodes, values) if query.compares else {}
    except _NoAnswerError as error:
        return {NO_TARGET: str(error)}
    return {
        node: next(_beyond_limits(query, values[node], references.get(node)), None)
        if node in values
        else f"the query gave no data for it (by the label `{label}`)"
        for node in nodes
    }


def _beyond_limits(query: Query, values: Sequence[float], reference: tuple[float, str] | None = None) -> Iterator[str]:
    bounds = [(query.min, query.max, "the limit")]
    if reference:
        typical, whose = reference
        if not math.isfinite(typical):
            yield f"there is no data for {whose} to compare with"
        shares = (query.min_vs_unchanged, query.max_vs_unchanged)
        low, high = (None if share is None else typical + abs(typical) * (share - 1) for share in shares)
        bounds.append((low, high, f"the limit from {typical:g} on {whose}"))
    for value in values:
        if math.isnan(value):
            yield "the value is NaN"
        for low, high, what in bounds:
            if low is not None and value < low:
                yield f"{value:g} is below {low:g}, {what}"
            if high is not None and value > high:
                yield f"{value:g} is above {high:g}, {what}"


def _references(
    workspace: Workspace,
    progress: RunProgress,
    gate: Gate,
    query: Query,
    nodes: Sequence[str],
    values: dict[str, list[float]],
) -> dict[str, tuple[float, str]]:
    """Returns the value to compare each node with, and whose it is.

    That is the median of the unchanged nodes of its profile or, when none is left, of all of them before the run.
    """
    profiles = profiles_of(workspace)
    changed = {step.target for step in progress.steps() if step.changes}.union(nodes)
    earlier = None
    references = {}
    for profile in {profiles.get(node) for node in nodes}:
        peers = [node for node in workspace.site.select(gate.nodes) if profiles.get(node) == profile]
        found, whose = (
            [value for node in peers if node not in changed for value in values.get(node, ())],
            "unchanged nodes",
        )
        if not any(map(math.isfinite, found)):
            if earlier is None:
                series = _ask(workspace, query, gate.timeout, find_run(workspace, progress.run).started)
                earlier = _by_node(workspace.site, query.label or _DEFAULT_LABEL, series)
            found, whose = [value for node in peers for value in earlier.get(node, ())], "the nodes before the run"
        finite = list(filter(math.isfinite, found))
        references[profile] = (statistics.median(finite) if finite else math.nan, whose)
    return {node: references[profiles.get(node)] for node in nodes}


def _by_node(site: Site, label: str, series: Series) -> dict[str, list[float]]:
    """Groups the values by node. The label holds a node's name, full name or address, with or without a port."""
    names = {node.address.lower(): name for name, node in site.nodes.items() if node.address}
    names |= {name.lower(): name for name in site.nodes}
    values: dict[str, list[float]] = {}
    for labels, value in series:
        text = labels.get(label, "").lower()
        host = text.rpartition(":")[0].strip("[]") or text
        if found := next((names[form] for form in (text, host, host.partition(".")[0]) if form in names), None):
            values.setdefault(found, []).append(value)
    return values


def _ask(workspace: Workspace, query: Query, timeout: float, at: datetime | None = None) -> Series:
    form = {"query": query.query, "timeout": f"{math.ceil(timeout)}s"} | ({"time": str(at.timestamp())} if at else {})
    try:
        headers = {"Authorization": f"Bearer {workspace.references.text(query.token)}"} if query.token else {}
    except ProblemError as error:
        raise _NoAnswerError(f"token: {error.cause}") from None
    url, ca = f"{query.url.rstrip('/')}/api/v1/query", workspace.references.path(query.ca) if query.ca else None
    try:
        response = http.request(
            "POST",
            url,
            form=form,
            headers=headers,
            ca=ca,
            timeout=timeout,
            follow_redirects=True,
            log_body=query.query,
            log_answer=lambda answer: answer.text[:_LOGGED_CHARACTERS],
        )
    except http.HttpTimeoutError:
        raise _NoAnswerError(f"Prometheus did not answer within {timeout:g} s") from None
    except http.HttpError as error:
        raise _NoAnswerError(f"cannot ask {query.url}: {error}") from None
    try:
        return _series(response.json())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _NoAnswerError(f"{query.url} did not answer as Prometheus does (HTTP {response.status})") from None


def _series(body: Any) -> Series:
    if body["status"] != "success":
        raise _NoAnswerError(f"Prometheus refused the query: {body['error']}")
    if body.get("warnings"):
        raise _NoAnswerError(f"the answer may be incomplete: {body['warnings'][0]}")
    kind, result = body["data"]["resultType"], body["data"]["result"]
    if kind == "scalar":
        return [({}, float(result[1]))]
    if kind != "vector":
        raise _NoAnswerError(f"the query gives a {kind}; wrap it in a function such as max_over_time")
    return [(sample["metric"], float(sample["value"][1])) for sample in result]
