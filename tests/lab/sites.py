"""Small sites for the lab's tests."""

from pathlib import Path

from lifecycle.site.loader import StageFiles, load_site
from lifecycle.site.site import Site
from lifecycle.stages.fabric.model import FabricFile
from lifecycle.stages.hardware.model import HardwareFile
from lifecycle.stages.imaging.model import ImagingFile

_STAGES_THAT_SHAPE_A_LAB: StageFiles = {
    "hardware": ("hardware.yaml", lambda: HardwareFile),
    "fabric": ("fabric.yaml", lambda: FabricFile),
    "imaging": ("imaging.yaml", lambda: ImagingFile),
}


def make_site(root: Path, **files: str) -> Site:
    inventory = root / "inventory"
    inventory.mkdir(parents=True)
    for name, text in files.items():
        (inventory / f"{name}.yaml").write_text(text)
    site, diagnostics = load_site(root, _STAGES_THAT_SHAPE_A_LAB)
    assert not diagnostics
    return site


def imaging_file(deploy_url: str, nodes: str = "all") -> str:
    return f"""
deploy: {{url: "{deploy_url}", host_key: "file:.lifecycle/lab/deploy_host_key.pub"}}
images:
  v1: {{url: "http://lab-gateway:8080/images/node-v1.ext4.zst", sha256: "file:.lifecycle/lab/images/node-v1.sha256"}}
nodes: {{{nodes}: v1}}
disk: /dev/vda
"""
