"""Builds the output of the tools on a node."""

import json


def gpu(number, **sections):
    """Returns a healthy GPU. Each keyword replaces the content of an element, and None drops it."""
    sound = {
        "product_name": "NVIDIA X1",
        "serial": f"77{number}",
        "uuid": f"GPU-{number}",
        "vbios_version": "96.00.AA",
        "pci": width("16x"),
        "ecc_errors": ecc(volatile="0"),
    }
    content = "".join(f"<{tag}>{text}</{tag}>\n" for tag, text in (sound | sections).items() if text is not None)
    return f'<gpu id="00000000:1{number}:00.0">\n{content}</gpu>\n'


def tags(**contents):
    return "".join(f"<{tag}>{text}</{tag}>" for tag, text in contents.items())


def width(current):
    return tags(pci_gpu_link_info=tags(link_widths=tags(max_link_width="16x", current_link_width=current)))


def ecc(volatile, aggregate="0"):
    return tags(volatile=tags(dram_uncorrectable=volatile), aggregate=tags(dram_uncorrectable=aggregate))


def report(*gpus):
    head = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
    return f"{head}<nvidia_smi_log>\n{tags(driver_version='580.10.01')}\n{''.join(gpus)}</nvidia_smi_log>\n"


def links(*bodies):
    return "".join(f"GPU {index}: NVIDIA X1 (UUID: GPU-{index})\n{body}\n" for index, body in enumerate(bodies))


def link_states(count, *inactive):
    return "\n".join(
        f"\t Link {index}: {'<inactive>' if index in inactive else '26.562 GB/s'}" for index in range(count)
    )


def port(adapter, state="Active", rate=400, layer="InfiniBand", chip="MT4129"):
    lines = f"State: {state}\n\t\tRate: {rate}\n\t\tPort GUID: 0x01\n\t\tLink layer: {layer}"
    return f"CA '{adapter}'\n\tCA type: {chip}\n\tNumber of ports: 1\n\tPort 1:\n\t\t{lines}\n"


def diag(*tests, root="DCGM Diagnostic", category="Hardware", **others):
    return json.dumps({root: {"test_categories": [{"category": category, "tests": tests}]}} | others, indent=1)


def table(bandwidth, wrong="0", check="#wrong"):
    return (
        f"#  size  count  type  redop  root  time  algbw  busbw  {check}  time  algbw  busbw  {check}\n"
        "   1024  256  float  sum  -1  9.1  0.11  999.00  0  9.1  0.11  999.00  0\n"
        f"   1073741824  268435456  float  sum  -1  4000  1.00  {bandwidth}  0  4000  1.00  2.00  {wrong}\n"
        "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 3.5\n"
    )


def install(host, tool, script):
    host.sh(f"cat > /usr/local/bin/{tool}; chmod +x /usr/local/bin/{tool}", f"#!/bin/sh\n{script}\n".encode())


def printing(text):
    return f"cat <<'END-OF-OUTPUT'\n{text}\nEND-OF-OUTPUT\n"


def smi(query, nvlink="", jobs=""):
    return f"case $1 in\n-q) {printing(query)};;\nnvlink) {printing(nvlink)};;\n*) {printing(jobs)};;\nesac"
