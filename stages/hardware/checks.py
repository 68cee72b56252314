"""The acceptance tests, as a check that a gate or a command can ask for."""

from lifecycle.engine.workspace import Context
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.hardware.acceptance.run import run_tests
from lifecycle.stages.hardware.addresses import NAME
from lifecycle.stages.hardware.model import profile_names


def acceptance(context: Context, scope: CheckScope) -> list[Finding]:
    names, profiles = profile_names(context.site), context.site.configs[NAME].profiles
    return run_tests(context, {node: profiles[names[node]].acceptance for node in scope.targets}, names)
