"""GEMMs described without their data, and the recipes for their inputs."""
