"""Runs pyinfra, Ansible with Mitogen, and bare SSH, each tuned for speed."""

import hashlib
import json
import re
import sys
from pathlib import Path

from benchmarks.checks import Findings, require
from benchmarks.commands import Finished
from benchmarks.fleet import FOLDER, MODE
from benchmarks.testbed import BIN
from benchmarks.tool import Tool
from lifecycle.access.algorithms import CIPHERS, KEY_EXCHANGES

PEERS = BIN.parent / "peers"


def _program(name: str) -> Path:
    require((PEERS / "bin" / name).exists(), f"{name} is not installed in {PEERS}; `make bench` installs it")
    return PEERS / "bin" / name


class Pyinfra(Tool):
    def apply(self) -> Finished:
        # --yes also spares it the pass that only detects changes.
        return self._run("--yes")

    def scan(self) -> tuple[Finished, Findings]:
        finished = self._run("--dry", "--json")
        plan = json.loads(finished.output)["plan"]
        return finished, {(host, operation["name"]) for operation in plan for host in operation["hosts_with_change"]}

    def _run(self, *flags: str) -> Finished:
        login = {
            "ssh_user": "root",
            "ssh_key": str(self.testbed.key),
            "ssh_known_hosts_file": str(self.root / "known_hosts"),
            "ssh_strict_host_key_checking": "yes",
        }
        nodes = [
            (name, {"ssh_hostname": node.address, "ssh_port": node.port, **login})
            for name, node in self.fleet.nodes.items()
        ]
        modules, lines = {"files"}, []
        for name in self.deploy.files:
            paths = f"src='files/{name}', dest='{FOLDER}/{name}'"
            lines.append(f"put = files.put(name={name!r}, {paths}, mode='{MODE:o}', create_remote_dir=False)")
        if self.deploy.restart:
            modules.add("systemd")
            lines.append(f"systemd.service({self.deploy.restart!r}, restarted=True, _if=put.did_change)")
        if self.deploy.package:
            modules.add("apt")
            lines.append(f"apt.packages([{self.deploy.package!r}])")
        inventory, deploy = self.root / "inventory.py", self.root / "deploy.py"
        inventory.write_text(f"nodes = {nodes!r}\n")
        deploy.write_text("\n".join([f"from pyinfra.operations import {', '.join(sorted(modules))}", *lines]))
        argv = (_program("pyinfra"), "--chdir", self.root, *flags, inventory, deploy)
        return self.testbed.time(self.testbed.command(*argv, programs=PEERS / "bin"))


class Ansible(Tool):
    def apply(self) -> Finished:
        return self._run()

    def scan(self) -> tuple[Finished, Findings]:
        finished = self._run("--check")
        return finished, set(re.findall(r"(?m)^changed: \[(\w+)\] => \(item=(.+)\)$", finished.output))

    def _run(self, *flags: str) -> Finished:
        program, deploy, tasks, handlers = _program("ansible-playbook"), self.deploy, [], []
        if deploy.restart:
            restart = {"name": deploy.restart, "state": "restarted"}
            handlers.append({"name": "restart", "ansible.builtin.systemd_service": restart})
        if deploy.files:
            # One task with a loop, which spares Ansible a fork and a wait for all hosts at each file.
            copy = {"src": "{{ item }}", "dest": FOLDER + "/{{ item }}", "mode": f"{MODE:04o}"}
            notify = [handler["name"] for handler in handlers]
            tasks.append({"ansible.builtin.copy": copy, "loop": list(deploy.files), "notify": notify})
        if deploy.package:
            tasks.append({"ansible.builtin.apt": {"name": deploy.package}})
        nodes = {name: {"ansible_host": n.address, "ansible_port": n.port} for name, n in self.fleet.nodes.items()}
        inventory, play, config = (self.root / name for name in ("hosts.json", "play.yaml", "ansible.cfg"))
        inventory.write_text(json.dumps({"all": {"hosts": nodes}}))
        play.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks, "handlers": handlers}]))
        config.touch()
        settings = {
            "CONFIG": config,
            "HOME": self.root,
            "STRATEGY": "mitogen_linear",
            "STRATEGY_PLUGINS": next(PEERS.glob("lib/*/site-packages/ansible_mitogen/plugins/strategy")),
            "FORKS": 32,
            "PIPELINING": 1,
            "SSH_ARGS": f"-F /dev/null -o StrictHostKeyChecking=yes -o UserKnownHostsFile={self.root}/known_hosts",
            "REMOTE_USER": "root",
            "PRIVATE_KEY_FILE": self.testbed.key,
            "PYTHON_INTERPRETER": "/usr/bin/python3",
            "TIMEOUT": 60,
            "NO_TARGET_SYSLOG": 1,
            "NOCOLOR": 1,
        }
        environment = {f"ANSIBLE_{name}": str(value) for name, value in settings.items()}
        argv = (program, "-i", inventory, play, *flags)
        return self.testbed.time(self.testbed.command(*argv, programs=PEERS / "bin", **environment))


class BareSsh(Tool):
    """The floor of a scan: one login and one `sha256sum` for each host."""

    def scan(self) -> tuple[Finished, Findings]:
        job = {
            "key": str(self.testbed.key),
            "hosts": {name: (node.address, node.port, node.host_key) for name, node in self.fleet.nodes.items()},
            "command": f"cd {FOLDER} && sha256sum {' '.join(self.deploy.files)}",
            # It gets the algorithms that make our own logins quick.
            "ciphers": CIPHERS,
            "key_exchanges": KEY_EXCHANGES,
        }
        (self.root / "job.json").write_text(json.dumps(job))
        client = Path(__file__).with_name("floor_client.py")
        finished = self.testbed.time(self.testbed.command(sys.executable, "-P", client, self.root / "job.json"))
        outputs = json.loads(finished.output)
        lines = {name: f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in self.deploy.files.items()}
        return finished, {
            (host, name) for host in self.fleet.names for name, line in lines.items() if line not in outputs[host]
        }
