"""Finding the model of a unit that can only be watched from outside."""
