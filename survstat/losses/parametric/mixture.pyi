from survstat.losses.parametric.family import Family

class Mixture(Family):
    def __init__(self, first: Family, second: Family) -> None: ...
