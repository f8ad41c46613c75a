"""Hashes, and the record that every stage writes."""
