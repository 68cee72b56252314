"""An Ansible module that sets alternatives."""

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.example_query import parse_query


def main() -> None:
    module = AnsibleModule({"alternatives": {"type": "list", "elements": "dict"}}, supports_check_mode=True)

    def update_alternatives(*arguments: str) -> str:
        return module.run_command(["update-alternatives", *arguments], check_rc=True, expand_user_and_vars=False)[1]

    changed = []
    for wanted in module.params["alternatives"]:
        name, path = wanted["name"], wanted["path"]
        found = parse_query(update_alternatives("--query", name))
        if (found["path"], found["mode"]) == (path, wanted["mode"]):
            continue
        changed.append(name)
        if not module.check_mode:
            update_alternatives(*(("--auto", name) if wanted["mode"] == "auto" else ("--set", name, path)))
    module.exit_json(changed=bool(changed), changed_names=changed)


if __name__ == "__main__":
    main()
