"""A cohort beside its population: person-years, and expected survival from a life table."""
