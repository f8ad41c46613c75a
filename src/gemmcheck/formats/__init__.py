"""Number formats as data, block scales, packing and tensor files."""
