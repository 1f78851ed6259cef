"""What boosting, trees, support vector machines and networks share."""
