from survstat.losses.parametric.family import Family

class GeneralisedF(Family):
    def __init__(self) -> None: ...
