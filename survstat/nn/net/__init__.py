"""`survnet`: a network on the columns of a formula, with any loss."""
