"""How far each element of a correct output may lie from the reference."""
