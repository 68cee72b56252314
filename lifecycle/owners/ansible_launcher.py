"""`ansible-playbook`, without the collections of garbage that would take a fifth of a short run."""

import atexit
import gc

if __name__ == "__main__":
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from ansible.cli.playbook import main

    main()
