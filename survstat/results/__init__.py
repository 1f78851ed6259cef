"""What fits share: predictions, inference and saving."""
