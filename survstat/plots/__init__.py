"""Plots. Matplotlib is imported when the first one is drawn."""
