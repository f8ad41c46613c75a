"""The reference product and the epilogue."""
