"""The bootstrap stage, which installs Slurm or Kubernetes, time synchronisation and the rails' addresses."""
