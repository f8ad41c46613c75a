"""What a run leaves in its folder: its layout and its provenance records."""
