"""Aggregated comparisons, and their classification."""
