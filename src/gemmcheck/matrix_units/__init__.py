"""How hardware accumulates: models and their emulation."""
