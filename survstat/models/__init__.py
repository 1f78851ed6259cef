"""The models: each has a formula layer over a matrix layer."""
