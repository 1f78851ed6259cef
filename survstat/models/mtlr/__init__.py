"""Multi-task logistic regression."""
