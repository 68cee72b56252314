"""A virtual cluster built from a site's files. `api` is the only module that other packages use."""
