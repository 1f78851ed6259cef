import numpy as np

from survstat.learners.trees.sample import BinnedSample
from survstat.learners.trees.structure import GrowthRule

class TreeGrower:
    def __init__(self, sample: BinnedSample, rule: GrowthRule) -> None: ...
    def follow(self, rule: GrowthRule) -> None: ...
    def grow(
        self, bag: np.ndarray, index: np.ndarray | None, seed: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
