import numpy as np

from survstat.learners.trees.sample import Sample
from survstat.learners.trees.structure import Rule

class Grower:
    def __init__(self, sample: Sample, rule: Rule) -> None: ...
    def follow(self, rule: Rule) -> None: ...
    def grow(
        self, bag: np.ndarray, index: np.ndarray | None, seed: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
