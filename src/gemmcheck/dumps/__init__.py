"""One GEMM's tensors, from the user's files and from other tools' dumps."""
