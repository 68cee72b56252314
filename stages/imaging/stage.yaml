summary: A digest-pinned root image in one of two slots
owner: ansible-runner
source: imaging.yaml
scope: node
needs: [hardware]
way_back: the other slot
reserves:
  - package:linux-image-*
  - package:linux-modules-*
  - package:nvidia-driver*
  - package:nvidia-kernel-*
  - package:nvidia-open*
  - package:nvidia-dkms*
  - package:nvidia-fabricmanager*
  - package:cuda-drivers*
  - file:/etc/lifecycle/*
  - file:/etc/machine-id
  - file:/etc/ssh/ssh_host_*
