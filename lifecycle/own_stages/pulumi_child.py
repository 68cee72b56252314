"""Runs a site's Pulumi program once. It is a process of its own, so that two versions of a program share no module.

It reads a `Request` from stdin, and writes an `Answer` to stdout. Its log goes to the file that its argument names.
"""

import json
import logging
import os
import runpy
import sys
import time
from dataclasses import asdict

from pulumi import automation

from lifecycle.host.programs import run_program
from lifecycle.own_stages.pulumi_messages import Answer, Request
from lifecycle.owners.pulumi_automation import (
    LoggedCommand,
    clear_lock,
    clear_pending_operations,
    failure_cause,
    resources_in,
    skip_summaries,
    state_of,
)

log = logging.getLogger("lifecycle.own_stages.pulumi_child")

_NO_CHANGE = ("same", "read", "refresh", "discard")


class _Steps:
    """Follows Pulumi's events, and logs each step that changes a resource."""

    def __init__(self, *, is_preview: bool) -> None:
        self.began: dict[str, float] = {}
        """By the step's name, such as `update vision`."""
        self._success = "planned" if is_preview else "done"

    def follow(self, event: automation.EngineEvent) -> None:
        found = event.resource_pre_event or event.res_outputs_event or event.res_op_failed_event
        if not found or found.metadata.op.value in _NO_CHANGE or found.metadata.type.startswith("pulumi:"):
            return
        name = f"{found.metadata.op.value} {found.metadata.urn.rpartition('::')[2]}"
        if event.resource_pre_event:
            self.began.setdefault(name, time.monotonic())
        elif name in self.began:
            result = "failed" if event.res_op_failed_event else self._success
            seconds = time.monotonic() - self.began[name]
            log.info("pulumi: %s (%s) -> %s (%.2f s)", name, found.metadata.type, result, seconds)


def _run(request: Request) -> Answer:
    def program() -> None:
        if not request.is_emptied:
            runpy.run_path("__main__.py", run_name="__main__")

    options = automation.LocalWorkspaceOptions(
        work_dir=os.getcwd(), secrets_provider=request.secrets_provider, pulumi_command=LoggedCommand(root=request.root)
    )
    is_change = request.action == "up"
    open_stack = automation.create_or_select_stack if is_change else automation.select_stack
    try:
        stack = open_stack(request.stack, request.project, program, opts=options)
    except automation.StackNotFoundError:
        return Answer(changed=[] if request.is_emptied else [f"create the stack {request.stack}"])
    if request.action == "count":
        return Answer(resources=len(resources_in(state_of(stack))))
    skip_summaries(stack)
    if request.was_interrupted and is_change:
        clear_lock(stack)
        clear_pending_operations(stack)
    _configure(stack, request)
    steps = _Steps(is_preview=not is_change)
    (stack.up if is_change else stack.preview)(refresh=True, on_event=steps.follow)
    return Answer(changed=list(steps.began))


def _configure(stack: automation.Stack, request: Request) -> None:
    for name, value in request.secrets.items():
        # Through stdin. The SDK would put the value on a command line.
        argv = [f"{request.root}/bin/pulumi", "config", "set", "--secret", f"--stack={request.stack}", name]
        run_program(argv, input=value, log_as=f"pulumi config set --secret {name}")
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in request.vars.items()}
    if texts:
        stack.set_all_config({name: automation.ConfigValue(text) for name, text in texts.items()})


def main() -> None:
    request, answers = Request(**json.load(sys.stdin)), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the program prints must not mix with the answer.
    our_log = logging.getLogger("lifecycle")
    our_log.addHandler(logging.FileHandler(sys.argv[1], encoding="utf-8"))
    our_log.setLevel(logging.INFO)
    our_log.propagate = False
    try:
        answer = _run(request)
    except (Exception, SystemExit) as error:
        answer = Answer(failure=failure_cause(error))
    with answers:
        json.dump(asdict(answer), answers)


if __name__ == "__main__":
    main()
