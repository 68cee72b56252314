partitions:
  train: {nodes: gpu, default: true, max_time: 2d, default_time: 4h}
  debug: {nodes: "gpu[01-02]", max_time: 30m, max_nodes: 2, priority_tier: 10}
