"""As much of scontrol and squeue as a drain uses, in the formats of their manual pages.

It runs on a host, under either name. /srv/slurm/NODE holds the reason of a drained node, and /srv/jobs a line a job.
"""

import os
import sys

NODES = "/srv/slurm"


def show(node):
    with open(f"{NODES}/{node}") as stream:
        reason = stream.read()
    state = f"IDLE+DRAIN Reason={reason} [root@2024-01-01T00:00:00]" if reason else "IDLE"
    print(f"NodeName={node} CPUTot=1 State={state}")


def update(settings):
    with open(f"{NODES}/{settings['NodeName']}", "w") as stream:
        stream.write(settings["Reason"] if settings["State"] == "DRAIN" else "")


if __name__ == "__main__":
    if sys.argv[0].endswith("squeue"):
        with open("/srv/jobs") as jobs:
            print(jobs.read())
    elif sys.argv[1] == "update":
        update(dict(each.split("=", 1) for each in sys.argv[2:]))
    elif sys.argv[-1] == "nodes":
        for name in os.listdir(NODES):
            show(name)
    else:
        print("No reservations in the system")
