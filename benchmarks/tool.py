"""What a job asks of `lifecycle` and of each peer."""

from benchmarks.checks import Findings
from benchmarks.commands import Finished
from benchmarks.fleet import Deploy, Fleet, write_files
from benchmarks.testbed import Testbed


class Tool:
    """One tool with one fleet, and the folder that holds its project. A job calls only what its tools can do."""

    def __init__(self, testbed: Testbed, fleet: Fleet) -> None:
        self.testbed, self.fleet = testbed, fleet
        self.new_project()

    def new_project(self) -> None:
        self.root = self.testbed.new_folder()
        (self.root / "known_hosts").write_text(self.testbed.known_hosts(self.fleet))

    def start_from(self, deploy: Deploy) -> None:
        """Leaves the hosts and the project as if the tool had applied this earlier."""
        self.fleet.put(deploy)
        self.declare(deploy)

    def declare(self, deploy: Deploy) -> None:
        self.deploy = deploy
        write_files(self.root / "files", deploy)

    def apply(self) -> Finished:
        raise NotImplementedError

    def scan(self) -> tuple[Finished, Findings]:
        """Finds the files that are not as declared, and changes nothing."""
        raise NotImplementedError
