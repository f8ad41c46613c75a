"""The reference product, its engines and its certificate."""
