"""Stands in for `containerd [--config FILE] config dump` of release 2.3, as cmd/containerd/server/config has it.

It knows two settings: the sandbox image, which moved to another plugin in format 3, and the runtimes' names.
"""

import glob
import json
import sys
import tomllib
from pathlib import Path

OLD, IMAGES, RUNTIME = (f"io.containerd.{name}" for name in ("grpc.v1.cri", "cri.v1.images", "cri.v1.runtime"))


def main(flag, path, *_command):
    assert flag == "--config"
    root = tomllib.loads(Path(path).read_text())
    imported = [Path(name) for pattern in root.get("imports", ()) for name in sorted(glob.glob(pattern))]
    image, runtimes = "registry.k8s.io/pause:3.10", {"runc"}
    for source_config in (root, *(tomllib.loads(file.read_text()) for file in imported)):
        version, plugins = source_config.get("version", 0), source_config.get("plugins", {})
        if version > root["version"]:
            sys.exit(f"containerd: drop-in config version {version} higher than root config version {root['version']}")
        old = plugins.get(OLD, {}) if version < 3 else {}
        image = plugins.get(IMAGES, {}).get("pinned_images", {}).get("sandbox", old.get("sandbox_image", image))
        runtimes.update(
            *(section.get("containerd", {}).get("runtimes", ()) for section in (old, plugins.get(RUNTIME, {})))
        )
    print(f"version = 4\nimports = {json.dumps(root.get('imports', []))}")
    print(f"[plugins.'{IMAGES}'.pinned_images]\nsandbox = '{image}'")
    for name in sorted(runtimes):
        print(f"[plugins.'{RUNTIME}'.containerd.runtimes.{name}]")


main(*sys.argv[1:])
