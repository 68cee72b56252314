"""A course: its students share two GPUs in a partition of their own, and get a node for the exam."""

import pulumi

from lifecycle.schedulers.pulumi import Account, Member, Partition, Qos, Reservation

config = pulumi.Config()

# Passing one resource's `name` to another tells Pulumi the order in which to create and delete them.
qos = Qos("course", gpus=2)
account = Account("course", qos=[qos.name], default_qos=qos.name)
for student in config.require_object("students"):
    Member(student, account=account.name, user=student)
Partition("course", nodes="gpu01", max_time=config.require("max_time"), allow_accounts=[account.name])
Reservation("exam", nodes="gpu01", accounts=[account.name], start="2090-06-01T09:00Z", end="2090-06-01T12:00Z")
