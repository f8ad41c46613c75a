"""Running kernels."""
