"""Fitting a loss: the L-BFGS-B wrapper, maximum likelihood, random effects and coordinate descent."""
