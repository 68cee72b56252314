"""The commands that start a site or export it: `init`, `import`, `adopt`, `export` and `schema`."""
