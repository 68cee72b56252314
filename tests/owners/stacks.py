"""A site for tests of the real Pulumi in which no scheduler is written to."""

import json
from pathlib import Path

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.owners.pulumi import Change
from lifecycle.owners.pulumi_stack import open_stack
from lifecycle.schedulers.backends import RESOURCE_TYPES
from lifecycle.sdk.document import describe
from lifecycle.sdk.events import Events
from tests.commands import SiteFolder

RELEASED = Path(__file__).with_name("released") / "head.json"
STACK = "pulumi/.pulumi/stacks/lifecycle-x-scheduling/head.json"


class StackSite(SiteFolder):
    def __init__(self, root, *, is_shared=False):
        super().__init__(root)
        self.is_shared, self.written = is_shared, []

    def create(self):
        """A shared site needs DB and KEY in the environment."""
        (self.root / "passphrase").parent.mkdir(parents=True, exist_ok=True)
        (self.root / "passphrase").write_text("right")
        shared = ', url: "env:DB", key: "env:KEY"' if self.is_shared else ""
        self.write(site=f'name: x\nnodes: {{head: }}\nstate: {{pulumi: {{passphrase: "file:passphrase"}}{shared}}}')
        return self

    def with_released_stack(self):
        files = {STACK: RELEASED.read_bytes(), "pulumi/.pulumi/meta.yaml": b"version: 1\n"}
        with self.open() as workspace:
            if self.is_shared:
                workspace.store.files.write(files)
                return self
        for name, content in files.items():
            (self.root / ".lifecycle" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / ".lifecycle" / name).write_bytes(content)
        return self

    def open(self):
        return open_workspace(self.root, installed_stages(), Events())

    def change(self, wanted, found, **options):
        address = (wanted or found).address
        return Change(address, wanted, found, lambda given: self.written.append((describe(address), given)), **options)

    def pulumi(self, action, *changes):
        with (
            self.open() as workspace,
            open_stack(workspace.env, "scheduling", "head", RESOURCE_TYPES, changes) as stack,
        ):
            return getattr(stack, action)()

    def stack_file(self):
        if not self.is_shared:
            return (self.root / ".lifecycle" / STACK).read_bytes()
        with self.open() as workspace:
            return workspace.store.files.read(STACK)

    def resources(self):
        """Returns the type and the properties of each resource in the stack, by its ID."""
        found = [row for row in json.loads(self.stack_file())["checkpoint"]["latest"]["resources"] if row["custom"]]
        ours = [row for row in found if row["type"].startswith("lifecycle:")]
        assert len({row["id"] for row in ours}) == len(ours)
        return {row["id"]: (row["type"], row["outputs"]) for row in ours}
