import numpy as np

from survstat.losses.parametric.family import Family

class Gompertz(Family):
    def __init__(self) -> None: ...

class Piecewise(Family):
    def __init__(self, breaks: np.ndarray) -> None: ...
