"""Arrays that stay on a GPU, and that code written for NumPy can work on."""
