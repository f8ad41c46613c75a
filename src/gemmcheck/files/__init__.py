"""Hashing files, locking them, and writing them whole."""
