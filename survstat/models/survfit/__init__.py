"""Survival curves by group: Kaplan-Meier, Nelson-Aalen and Turnbull."""
