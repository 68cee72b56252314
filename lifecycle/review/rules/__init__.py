"""The rules, one module for each subject. A rule yields its passing results as well as its findings."""
