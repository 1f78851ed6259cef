from collections.abc import Sequence

from survstat.losses.parametric.family import Family

class Mixture(Family):
    sign: float
    def __init__(self, parts: Sequence[Family], sign: float) -> None: ...
