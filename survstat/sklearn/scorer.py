"""survstat's metrics for scikit-learn's `scoring=`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sklearn.utils.metadata_routing import MetadataRequest

from survstat._util.errors import InputError
from survstat.metrics.estimators import from_estimator
from survstat.metrics.scorecard import METRICS, Plan, read_metrics, score_all

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Scorer:
    """A metric of `survstat.evaluate` for `scoring=`. It is negated if lower is better, as scikit-learn expects.

    The test rows count by any `sample_weight` that the search is given.

    Parameters
    ----------
    metric : str
        Such as "integrated_brier".
    times : array-like, optional
        As for `evaluate`; by default, each test fold has its own.

    See Also
    --------
    survstat.evaluate : The metrics.

    Examples
    --------
    >>> import survstat as ss
    >>> from survstat.sklearn import Scorer, SurvivalEstimator
    >>> lung = ss.datasets.load("lung")
    >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
    >>> round(Scorer("integrated_brier")(model.fit(lung), lung), 2)
    -0.18
    """

    def __init__(self, metric: str, times: ArrayLike | None = None) -> None:
        self.metric = read_metrics(metric, "metric")[0]
        self.times = times

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The score of a `SurvivalEstimator`, or of a pipeline or search that ends in one."""
        sample = from_estimator(estimator, X, y, sample_weight)
        found, unsuited = score_all(sample, Plan.of(sample.y, self.times), [self.metric])
        if unsuited:
            raise InputError(f"{self.metric}: {unsuited[self.metric]}")
        return METRICS[self.metric].sign * found[self.metric]

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each of them this."""
        return True

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's metadata routing that any `sample_weight` is wanted.

        Returns
        -------
        MetadataRequest

        Examples
        --------
        >>> from survstat.sklearn import Scorer
        >>> Scorer("concordance").get_metadata_routing().score.requests
        {'sample_weight': True}
        """
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        return f"Scorer({self.metric!r})"
