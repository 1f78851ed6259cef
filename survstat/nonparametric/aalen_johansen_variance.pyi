from typing import Any

import numpy as np

class StateJackknife:
    def __init__(
        self,
        chain: Any,
        first: np.ndarray,
        last: np.ndarray,
        entering: np.ndarray,
        unit: np.ndarray | None,
        source: np.ndarray,
        target: np.ndarray,
        weights: np.ndarray,
        opening: np.ndarray | None,
    ) -> None: ...
    def errors(self) -> tuple[np.ndarray, np.ndarray]: ...
