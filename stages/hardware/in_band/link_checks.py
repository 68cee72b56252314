"""Checks the links between GPUs: NVLink, Fabric Manager and the RDMA ports."""

from lifecycle.names import brief
from lifecycle.stages.hardware.in_band.machines import needs_fabric_manager, usual_links
from lifecycle.stages.hardware.in_band.rails import completed, count_meeting, down_and_maybe_rails, why_not_counted
from lifecycle.stages.hardware.in_band.resource_check import ResourceCheck


def check_nvlink(check: ResourceCheck) -> None:
    """Checks that each GPU has its NVLinks active. GPUs in MIG mode have none."""
    nvlink, wanted = check.reading.nvlink, check.rules.nvlinks
    if nvlink.hangs:
        check.add_fault("GPU driver", "nvidia-smi nvlink", "working", f"no answer within {check.rules.timeout:g} s")
    lost = {gpu.slot for gpu in check.reading.report.gpus or () if gpu.lost}
    if nvlink.problem and not lost:
        check.unreadable.append(f"nvidia-smi nvlink: {nvlink.problem}")
    if nvlink.gpus is None:
        return
    for links in nvlink.gpus:
        if links.mig or links.slot in lost:
            continue
        down = f" (inactive: {', '.join(map(str, links.inactive))})" if links.inactive else ""
        least = wanted or usual_links(check.reading, links)
        if links.problem:
            check.unreadable.append(f"{links.slot}: NVLink: {links.problem}")
        elif least and links.active is not None and links.active < least:
            check.add_fault(links.slot, "active NVLinks", least, f"{links.active}{down}")
        elif least is None and (links.inactive or links.active == 0):
            check.add_fault(links.slot, "active NVLinks", "all", f"{links.active}{down}")
    reported = {links.slot for links in nvlink.gpus if links.active is not None or links.mig or links.problem}
    if wanted:
        check.unreadable += [
            f"{gpu.slot}: NVLink: not reported" for gpu in check.live_gpus if not gpu.mig and gpu.slot not in reported
        ]


def check_fabric_manager(check: ResourceCheck) -> None:
    """Checks Fabric Manager's version and service, and then each GPU's fabric state."""
    manager, driver = check.reading.fabric_manager, check.reading.loaded_driver
    if manager is None:
        if check.rules.fabric_manager or check.reading.bus.nvswitches:
            check.add_fault("Fabric Manager", "state", "installed", "not installed", blocks=False)
    elif check.rules.fabric_manager or manager.service == "active" or needs_fabric_manager(check.reading):
        if manager.problem:
            check.unreadable.append(f"nv-fabricmanager: {manager.problem}")
        if manager.version and driver and manager.version != driver:
            check.add_fault("Fabric Manager", "version", f"{driver} (the driver's)", manager.version, blocks=False)
        if manager.service not in (None, "active"):
            # The exact state is left out, because it keeps changing while a unit is in a restart loop.
            check.add_fault("Fabric Manager", "service", "running", "not running", blocks=False)
    if check.faults:
        return
    for gpu in check.live_gpus:
        check.require(gpu, "fabric_state", "fabric state")
        check.require(gpu, "fabric_health", "fabric health")
        status = gpu.fabric_status or dict(gpu.refused).get("fabric_status")
        if gpu.fabric_state not in (None, "Completed"):
            check.add_fault(gpu.slot, "fabric state", "Completed", gpu.fabric_state, blocks=False)
        elif status == "Insufficient Permissions":
            check.require(gpu, "fabric_status", "fabric status")
        elif gpu.fabric_state and status and "success" not in status.lower():
            check.add_fault(gpu.slot, "fabric status", "Success", status, blocks=False)
        elif gpu.fabric_health not in (None, "Healthy"):
            check.add_fault(gpu.slot, "fabric health", "Healthy", gpu.fabric_health, blocks=False)


def check_rdma(check: ResourceCheck) -> None:
    """Checks that enough RDMA ports are active, at the rails' rate and link layer."""
    rdma, stated = check.reading.rdma, check.rules.rdma_ports
    assert stated
    if rdma.ports is None:
        check.unreadable.append(f"ibstat: {rdma.problem or 'not installed'}")
        return
    wanted = completed(stated, rdma.ports, len(check.reading.report.gpus or ()))
    flaws = {port.name: why_not_counted(port, wanted) for port in rdma.ports}
    good = count_meeting(rdma.ports, wanted)
    if good < wanted.count:
        kind = [wanted.link_layer, wanted.rate and f"{wanted.rate:g} Gb/s"]
        expected = f"{wanted.count} ({', '.join(map(str, filter(None, kind)))})" if any(kind) else wanted.count
        others = ", ".join(f"{name} {flaw}" for name, flaw in flaws.items() if flaw)
        check.add_fault("RDMA", "active ports", expected, f"{good} ({others})" if others else good, blocks=False)
    elif down := down_and_maybe_rails(rdma.ports, stated):
        check.unreadable.append(
            f"the rails may be the ports that are down ({brief([port.name for port in down])}); "
            "state the rails' `count`, `rate` and `link_layer` under `rdma_ports`"
        )
    if rdma.panic:
        check.add_fault("RDMA", "ibstat", "every adapter", rdma.panic, unfit=good < wanted.count, blocks=False)
