"""Any survstat fitter as a scikit-learn estimator."""

from survstat._util.extras import require

require("sklearn", "survstat.sklearn", "scikit-learn")

from survstat.sklearn.estimator import SurvivalEstimator  # noqa: E402
from survstat.sklearn.scorer import Scorer  # noqa: E402

__all__ = ["Scorer", "SurvivalEstimator"]
