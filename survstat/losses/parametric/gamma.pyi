from survstat.losses.parametric.family import Family

class GeneralisedGamma(Family):
    def __init__(self) -> None: ...

class Gamma(Family):
    def __init__(self) -> None: ...
