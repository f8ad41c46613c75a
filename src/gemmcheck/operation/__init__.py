"""What is computed: operands, the expression graph, and the declared arithmetic."""
