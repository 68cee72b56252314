# A Pulumi program that declares Slurm resources. Copy both folders into a site that has Slurm with accounting,
# such as examples/slurm-tenants. See docs/how-to/own-stages.md.
pulumi: course
controller: head
vars: {students: [cy], max_time: 1h}
owns: {other: the course in Slurm}
