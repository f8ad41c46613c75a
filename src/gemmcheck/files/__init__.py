"""Hashing files, and writing them whole."""
