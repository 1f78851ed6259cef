"""Proportional odds, and proportional hazards under left and interval censoring, with a nonparametric baseline."""
