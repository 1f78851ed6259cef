"""Images and event logs with a known signal, for trying the models that take them."""

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter

from survstat._util.arguments import generator, whole


def simulate_slides(n: int = 300, side: int = 32, *, seed: int | None = 0) -> pd.DataFrame:
    """Simulate patients with grey images, which are spotted the more densely the higher their grade.

    The log hazard is `grade` + 1.5 `marker`, and the marker cannot be seen in the images. Nor does their brightness
    tell anything.

    Parameters
    ----------
    n : int
        The number of patients.
    side : int
        That of each image, in pixels.
    seed : int or None
        None differs each time.

    Returns
    -------
    DataFrame
        By patient: right-censored `time` and `status`, `marker`, `grade`, and `regions`, a list of one to three images.

    See Also
    --------
    survcnn : A model for them.

    Examples
    --------
    >>> from survstat.nn import simulate_slides
    >>> simulate_slides(5, side=16)["regions"][0][0].shape
    (16, 16)
    """
    n = whole("n", n, least=1)
    side = whole("side", side, least=4)
    random = generator(seed)
    grade = random.normal(size=n)
    marker = random.integers(0, 2, n)
    counts = random.integers(1, 4, n)
    shape = (int(counts.sum()), side, side)
    spots = maximum_filter(random.random(shape) < 0.03 * np.exp(0.6 * grade).repeat(counts)[:, None, None], (1, 2, 2))
    pixels = spots + random.normal(0, 0.3, shape)
    pixels += random.normal(0, 0.1, (len(pixels), 1, 1)) - pixels.mean(axis=(1, 2), keepdims=True)
    regions = [list(part) for part in np.split(pixels.astype(np.float32), counts.cumsum()[:-1])]
    event = random.exponential(1000, n) / np.exp(grade + 1.5 * marker)
    stop = random.exponential(2000, n)
    outcome = {"time": np.minimum(event, stop), "status": (event <= stop).astype(int)}
    return pd.DataFrame(outcome | {"marker": marker, "grade": grade, "regions": regions})


def simulate_visits(n: int = 500, *, seed: int | None = 0) -> pd.DataFrame:
    """Simulate the visits in 2024 of some users, who join in its first half.

    After a visit the hazard of returning in a day is exp(`log_rate` - 0.01 days away). The log rate is -3, plus the
    rating, plus half the rating of the visit before, less 0.5 if that was over 30 days earlier.

    Parameters
    ----------
    n : int
        The number of users.
    seed : int or None
        None differs each time.

    Returns
    -------
    DataFrame
        By visit, in order of time: `user`, `time`, `rating` and `log_rate`.

    See Also
    --------
    survrnn : A model for them.

    Examples
    --------
    >>> from survstat.nn import simulate_visits
    >>> simulate_visits(20)["user"].nunique()
    20
    """
    n = whole("n", n, least=1)
    random = generator(seed)
    user = np.arange(n)
    day = random.uniform(0, 182, n)
    before = np.zeros(n)
    parts = []
    while len(user):
        rating = random.normal(size=len(user))
        log_rate = rating + before - 3
        parts.append(pd.DataFrame({"user": user, "time": day, "rating": rating, "log_rate": log_rate}))
        # Invert the cumulative hazard. It is bounded, so a draw beyond the bound gives a gap that ends after 2024.
        left = 1 - 0.01 * random.exponential(size=len(user)) / np.exp(log_rate)
        gap = -100 * np.log(left.clip(1e-300))
        returns = day + gap < 366
        user = user[returns]
        before = (rating - (gap > 30))[returns] / 2
        day = (day + gap)[returns]
    log = pd.concat(parts).sort_values("time", ignore_index=True)
    return log.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta((log["time"] * 86400).astype(int), unit="s"))
