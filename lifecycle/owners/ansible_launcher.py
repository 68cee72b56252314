"""Runs `ansible-playbook` with less garbage collection, which would take a fifth of a short run."""

import atexit
import gc
import json
import os

ENVIRONMENT_FILE = "LIFECYCLE_ENVIRONMENT"
"""Names a file with more environment variables, so that ansible-runner cannot copy them into its artifacts."""

if __name__ == "__main__":
    if path := os.environ.pop(ENVIRONMENT_FILE, None):
        with open(path) as stream:
            os.environ.update(json.load(stream) | os.environ)
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from ansible.cli.playbook import main

    main()
