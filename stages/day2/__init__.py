"""The day2 stage: files, packages, services and the other kinds of resource that a site declares for its nodes."""
