"""Inputs that have the same bits on every machine. docs/inputs.md defines them."""
