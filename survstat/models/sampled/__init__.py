"""Cox models for samples of a cohort: matched sets, and a subcohort with all the cases."""
