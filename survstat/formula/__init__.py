"""R's formulas: parsed, expanded and evaluated here, with no use of Python's eval."""

from survstat.formula.design import Design, Factor, NewRows, codes_of
from survstat.formula.frame import ModelFrame, model_frame

__all__ = ["Design", "Factor", "ModelFrame", "NewRows", "codes_of", "model_frame"]
