"""A host with a NIC that has a real MTU and stand-ins for all else, in a site with a fabric."""

from pathlib import Path

STAND_IN = Path(__file__).with_name("qos_stand_in.py").read_text()
SWITCHES = """switches:
  spine1: {address: 127.0.0.2, role: spine, platform: eos}
  leaf1: {address: 127.0.0.3, role: leaf, platform: eos}
"""


def install(host, name, text=STAND_IN):
    host.write(f"/usr/local/bin/{name}", text)
    host.sh(f"chmod 755 /usr/local/bin/{name}")


def add_nic(host, name="ens1np0"):
    # The host's /sys would be this machine's.
    host.sh(f"mountpoint -q /sys/class || mount -t tmpfs tmpfs /sys/class; ip link add {name} type veth peer {name}p")


def with_fabric(site, intent="roce: true"):
    """The switches do not exist, so commands keep to day2."""
    path = site.root / "inventory/site.yaml"
    path.write_text(path.read_text().removesuffix(SWITCHES) + SWITCHES)
    site.write(fabric=f"nodes: gpu\n{intent}\n")
    site.argv = lambda *arguments: type(site).argv(
        site, *arguments, *([] if arguments[0] == "rollback" else ["--stage", "day2"])
    )
    return site
