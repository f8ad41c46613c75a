"""The precision profiles of `gemmcheck baseline-db`. No GEMM is judged by them."""
