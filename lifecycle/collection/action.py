"""The action plug-in behind `lifecycle.node.resources`."""

import getpass
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from lifecycle.collection.arguments import Arguments
from lifecycle.collection.caller import TaskCaller
from lifecycle.collection.converging import Convergence, refusals
from lifecycle.collection.declared import Options, declared
from lifecycle.collection.spelling import Spellings
from lifecycle.engine.scan.result import TargetResult
from lifecycle.errors import LifecycleError
from lifecycle.report.differences import stage_lines
from lifecycle.report.lines import printable
from lifecycle.report.text_diffs import TextDiffs
from lifecycle.sdk.document import describe
from lifecycle.sdk.snapshot import MissingPrerequisite
from lifecycle.site.diagnostics import Place
from lifecycle.site.references import References


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: Any = None) -> Any:
        result = super().run(tmp, task_vars) | {"changed": False, "changed_names": [], "notes": []}
        references = References(Path(task_vars.get("role_path") or self._loader.get_basedir()))
        try:
            self._converge(task_vars, references, result)
        except (LifecycleError, AnsibleConnectionFailure) as error:
            kept = ". Nothing is rolled back, so the change may be half made." if result["changed"] else ""
            outcome = "unreachable" if isinstance(error, AnsibleConnectionFailure) else "failed"
            result |= {outcome: True, "msg": references.redact(f"{error}{kept}")}
        return result | {"notes": list(map(references.redact, result["notes"]))}

    def _converge(self, variables: Any, references: References, result: dict[str, Any]) -> None:
        """Adds to `result` as it goes, so that a failure shows how far it got."""
        host = str(self._task.delegate_to or variables["inventory_hostname"])
        file, _, line = self._task.get_path().rpartition(":")
        place = Place(file, int(line) if line.isdigit() else 1)
        spellings = Spellings(self._loader.get_text_file_contents)
        arguments = Arguments(self._task.args, self._task.action, place, self._templar.template, spellings)
        wanted, options = declared(arguments, place, references, host)
        if not wanted:
            return
        convergence = Convergence(TaskCaller(self, self._python(variables)), host, wanted)
        plan = convergence.plan()
        self._refuse(plan, options, references)
        if not plan.differences:
            return
        names = dict.fromkeys(describe(difference.address) for difference in plan.differences)
        result |= {"changed": True, "changed_names": list(names), "notes": convergence.notes}
        if self._task.diff:
            _, *lines = stage_lines([plan], as_plan=True, diffs=TextDiffs(references.redact, show_all=True))
            result["diff"] = {"prepared": printable(references.redact("".join(f"{each.text}\n" for each in lines)))}
        if not self._task.check_mode:
            convergence.apply(plan)

    def _refuse(self, plan: TargetResult, options: Options, references: References) -> None:
        logins = {"root", self._get_remote_user() or getpass.getuser(), self.get_become_option("become_user")}
        reasons = []
        for address, why in refusals(plan, options, logins):
            if self._task.check_mode and isinstance(why, MissingPrerequisite):
                Display().warning(references.redact(f"{describe(address)} needs an earlier task: {why}"))
            else:
                reasons.append(f"{describe(address)} is refused: {why}")
        if reasons:
            raise LifecycleError("\n".join(reasons))

    def _python(self, variables: Any) -> str:
        """Returns the interpreter that is set or has been discovered. Any Python 3 will do, so none is searched for."""
        if self._task.delegate_to:
            variables = variables["ansible_delegated_vars"][self._task.delegate_to]
        setting = constants.config.get_config_value("INTERPRETER_PYTHON", variables=variables)
        named = str(self._templar.template(setting))
        discovered = variables.get("ansible_facts", {}).get("discovered_interpreter_python")
        return str(discovered or "python3") if named.startswith("auto") else named
