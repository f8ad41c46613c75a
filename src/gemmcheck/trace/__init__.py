"""The derivation of any figure, as a tree."""
