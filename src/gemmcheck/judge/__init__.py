"""Limits, comparison and diagnosis."""
