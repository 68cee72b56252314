"""Files and symbolic links."""
