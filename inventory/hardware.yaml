profiles:
  control: {nodes: control, model: Lab C1, cpus: 1, memory_gib: 256, gpus: 0, bios_version: 2.10}
  h100:
    nodes: gpu
    model: Lab G8
    cpus: 2
    memory_gib: 2048
    gpus: 8
    gpu_model: NVIDIA H100 80GB HBM3
    bios_version: 2.10
