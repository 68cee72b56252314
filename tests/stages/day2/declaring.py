"""A site of one node that is only validated, in this process."""

import pytest

from lifecycle.compile.catalog import installed_stages, open_site
from lifecycle.compile.site import validate_offline
from lifecycle.site.diagnostics import SiteError
from tests.commands import SiteFolder
from tests.kinds.nic_host import SWITCHES


class Declaring(SiteFolder):
    def __init__(self, root):
        super().__init__(root)
        self.write(site=f"name: pod1\nssh: {{user: root}}\nnodes: {{gpu01: {{groups: [gpu]}}}}\n{SWITCHES}")

    def document(self, declared):
        self.write(day2=f"all: {{{declared}}}")
        return validate_offline(open_site(self.root), installed_stages())["day2"]["gpu01"]

    def errors(self, declared):
        with pytest.raises(SiteError) as raised:
            self.document(declared)
        return str(raised.value)
