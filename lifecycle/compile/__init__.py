"""Turns a site's files into a desired document for each stage and target. It works offline."""
