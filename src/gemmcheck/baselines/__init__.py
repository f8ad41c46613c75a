"""The store of earlier runs, their baselines, and drift from those."""
