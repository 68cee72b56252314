"""Well-known configuration files, as the programs that read them see them. A site declares none of this kind."""
