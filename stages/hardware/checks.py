"""The acceptance tests, as a check that a gate or a command can ask for."""

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.hardware.acceptance.run import run_tests
from lifecycle.stages.hardware.addresses import NAME
from lifecycle.stages.hardware.model import profile_names


def acceptance(env: Environment, scope: CheckScope) -> list[Finding]:
    names, profiles = profile_names(env.site), env.site.configs[NAME].profiles
    return run_tests(env, {node: profiles[names[node]].acceptance for node in scope.targets}, names)
