"""Validating a site folder in process."""

import base64
import shutil

from lifecycle.compile.catalog import open_site, stages_of
from lifecycle.compile.site import validate_offline
from lifecycle.engine.workspace import open_workspace
from lifecycle.paths import PACKAGE_DIR
from lifecycle.sdk.events import Events
from lifecycle.site.diagnostics import SiteError
from tests.commands import SiteFolder

SMALL = """\
name: pod
nodes:
  gpu[01-04]: {address: "192.0.2.[11-14]", groups: [gpu]}
  head: {address: 192.0.2.10, groups: [control]}
"""


class OfflineSite(SiteFolder):
    def small(self):
        return self.write(site=SMALL)

    def with_all_stages(self):
        shutil.copytree(PACKAGE_DIR / "inventory", self.root / "inventory", dirs_exist_ok=True)
        return self

    def path(self, name):
        return self.root / "inventory" / name

    def edit(self, name, old, new):
        text = self.path(f"{name}.yaml").read_text()
        assert old in text
        self.path(f"{name}.yaml").write_text(text.replace(old, new, 1))
        return self

    def line_of(self, name, text):
        """Where `text` first stands, as `file:line`."""
        before, found, _ = self.path(f"{name}.yaml").read_text().partition(text)
        assert found
        return f"{name}.yaml:{len(before.split(chr(10)))}"

    def load(self):
        return open_site(self.root)

    def desired(self):
        with open_workspace(self.root, stages_of(self.root), Events(lambda event: None)) as workspace:
            return validate_offline(workspace.site, workspace.catalog)

    def content(self, node, path):
        return base64.b64decode(self.desired()["day2"][node]["files", path].payload["content"]).decode()

    def errors(self):
        try:
            self.desired()
        except SiteError as error:
            return [str(diagnostic).removeprefix("inventory/") for diagnostic in error.diagnostics]
        return []

    def expect(self, *expected):
        """Exactly these errors, in order. Each is a place and then texts that its message holds."""
        errors = self.errors()
        assert [error.split(": ")[0] for error in errors] == [wanted[0] for wanted in expected], "\n".join(errors)
        for error, (_, *texts) in zip(errors, expected, strict=True):
            for text in texts:
                assert text in error
