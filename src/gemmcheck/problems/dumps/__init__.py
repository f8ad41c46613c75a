"""Headerless tensor dumps, which only a problem can explain."""
