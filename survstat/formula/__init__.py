"""R's formulas: parsed, expanded and evaluated here, with no use of Python's eval."""

from survstat.formula.design import Design, Factor, NewRows, codes_of
from survstat.formula.frame import ModelFrame, model_frame
from survstat.formula.syntax import as_known, by_name

__all__ = ["Design", "Factor", "ModelFrame", "NewRows", "as_known", "by_name", "codes_of", "model_frame"]
