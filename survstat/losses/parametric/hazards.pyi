import numpy as np

from survstat.losses.parametric.family import Family

class Gompertz(Family): ...

class Piecewise(Family):
    def __init__(self, breaks: np.ndarray) -> None: ...
