"""Keys of day2.yaml that expand to resources of other kinds, or take values from another stage's file."""
