"""Ways to multiply, which give the same bits wherever the product is exact."""
