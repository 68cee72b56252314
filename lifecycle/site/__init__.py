"""Reading a site: its files, their errors, and what they declare."""
