"""Runs Ansible and pyinfra, each tuned for speed."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

from benchmarks.checks import Findings, require
from benchmarks.commands import Finished
from benchmarks.fleet import MODE, Fleet
from benchmarks.testbed import BIN, PORT

PYINFRA = BIN.parent / "pyinfra/bin/pyinfra"


def ansible(fleet: Fleet, *, mitogen: bool, check: bool) -> tuple[Finished, Findings]:
    folder = _project(fleet)
    hosts = {name: {"ansible_host": address, "folder": fleet.folder(name)} for name, address in fleet.addresses.items()}
    # One task with a loop, which spares Ansible a fork and a wait for all hosts at each file.
    copy = {"src": "{{ item }}", "dest": "{{ folder }}/{{ item }}", "mode": f"{MODE:04o}"}
    tasks = [{"ansible.builtin.copy": copy, "loop": list(fleet.contents)}]
    (folder / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    (folder / "play.yaml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    (folder / "ansible.cfg").touch()
    pinned = f"-F /dev/null -o StrictHostKeyChecking=yes -o UserKnownHostsFile={folder}/known_hosts"
    settings = {
        "CONFIG": folder / "ansible.cfg",
        "HOME": folder,
        "FORKS": 32,
        "PIPELINING": 1,
        "SSH_ARGS": f"{pinned} -o ControlMaster=auto -o ControlPersist=60s",
        "SSH_CONTROL_PATH_DIR": folder,
        "REMOTE_USER": "root",
        "REMOTE_PORT": PORT,
        "PRIVATE_KEY_FILE": fleet.testbed.key,
        "PYTHON_INTERPRETER": "/usr/bin/python3",
        "TIMEOUT": 60,
        "NO_TARGET_SYSLOG": 1,
        "NOCOLOR": 1,
    }
    if mitogen:
        plugins = Path(find_spec("ansible_mitogen").origin).parent / "plugins/strategy"
        settings |= {"STRATEGY": "mitogen_linear", "STRATEGY_PLUGINS": plugins}
    argv = [BIN / "ansible-playbook", "-i", folder / "hosts.json", folder / "play.yaml"]
    if check:
        argv.append("--check")
    finished = fleet.testbed.command(*argv, **{f"ANSIBLE_{key}": str(value) for key, value in settings.items()}).run()
    changed = re.findall(r"(?m)^changed: \[(\w+)\] => \(item=(.+)\)$", finished.output)
    return finished, {(host, f"{fleet.folder(host)}/{name}") for host, name in changed}


def pyinfra_dry(fleet: Fleet) -> tuple[Finished, Findings]:
    require(PYINFRA.exists(), "pyinfra is not installed; `make bench` installs it")
    folder = _project(fleet)
    login = {
        "ssh_user": "root",
        "ssh_port": PORT,
        "ssh_key": str(fleet.testbed.key),
        "ssh_known_hosts_file": str(folder / "known_hosts"),
        "ssh_strict_host_key_checking": "yes",
    }
    hosts = [
        (name, {"ssh_hostname": address, "folder": fleet.folder(name), **login})
        for name, address in fleet.addresses.items()
    ]
    (folder / "inventory.py").write_text(f"nodes = {hosts!r}\n")
    (folder / "deploy.py").write_text(
        "from pyinfra import host\n"
        "from pyinfra.operations import files\n"
        f"for name in {list(fleet.contents)!r}:\n"
        "    files.put(name=name, src=f'files/{name}', dest=f'{host.data.folder}/{name}',\n"
        f"              mode='{MODE:o}', create_remote_dir=False)\n"
    )
    argv = [PYINFRA, "--chdir", folder, "--dry", "--json", folder / "inventory.py", folder / "deploy.py"]
    finished = fleet.testbed.command(*argv).run()
    return finished, {
        (host, f"{fleet.folder(host)}/{operation['name']}")
        for operation in json.loads(finished.output)["plan"]
        for host in operation["hosts_with_change"]
    }


def _project(fleet: Fleet) -> Path:
    folder = fleet.testbed.new_folder()
    (folder / "files").mkdir()
    fleet.write_files(folder / "files")
    (folder / "known_hosts").write_text(fleet.testbed.known_hosts(list(fleet.addresses.values())))
    return folder
