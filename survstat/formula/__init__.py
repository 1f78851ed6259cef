"""R's formulas: parsed, expanded and evaluated here, with no use of Python's eval."""

from survstat.data.rows import Factor, codes_of
from survstat.formula.design import Design
from survstat.formula.frame import ModelFrame, model_frame
from survstat.formula.syntax import as_known, by_name

__all__ = ["Design", "Factor", "ModelFrame", "as_known", "by_name", "codes_of", "model_frame"]
