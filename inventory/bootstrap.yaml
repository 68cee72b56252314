time_servers: [10.77.0.1]

slurm:
  controller: head
  nodes:
    gpu: {cpus: 16, memory_mib: 65536, gpus: 8, gpu_type: h100}
  # Lab nodes are containers with stand-in GPUs, so Slurm confines nothing and trusts the sizes above.
  # On hardware, leave out both sections.
  settings:
    ProctrackType: proctrack/linuxproc
    TaskPlugin: task/none
    SlurmdParameters: config_overrides
    # With so few jobs, Slurm need not collect them for seconds before it schedules.
    SchedulerParameters: batch_sched_delay=0,sched_interval=1,bf_interval=1
  cgroup:
    CgroupPlugin: cgroup/v1
