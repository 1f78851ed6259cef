"""Linear predictors: design matrices, their standardisation, and penalties on their coefficients."""
