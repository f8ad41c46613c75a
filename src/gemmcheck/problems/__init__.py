"""What to multiply: problems, input recipes, suites and importers."""
