"""The front end that builds a graph from a PyTorch function. Nothing else in the core imports PyTorch."""
