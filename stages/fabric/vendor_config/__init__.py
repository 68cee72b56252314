"""Manages parts of an indented switch config, for any vendor.

A platform states its syntax as a `Dialect`, and what it owns as `parts`, including the site's `own_lines`. Its
driver reads the config with `parse`, answers from it with `readings`, and sends the `commands`.
"""
