"""The data of a fit, without formulas: columns, tables, `Surv`, rows and folds."""
