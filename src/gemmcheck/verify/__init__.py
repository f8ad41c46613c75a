"""Checking a finished run against its records, and exporting it as an RO-Crate."""
