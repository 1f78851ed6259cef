"""Likelihoods as functions of raw scores. They know nothing of covariates or of the optimiser."""
