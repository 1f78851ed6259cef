"""`survstack`: several learners, and the weighted mean of their curves."""
