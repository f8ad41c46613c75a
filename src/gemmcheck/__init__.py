"""Tell whether a GEMM output is hardware rounding or a bug, and which bug."""
