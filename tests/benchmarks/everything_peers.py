"""What the peers call to do the jobs of bench_everything.py. Each starts from the data frame `d`, as survstat does."""

from functools import cache
from typing import NamedTuple

import numpy as np
from harness import python_version, r_version, run_python, run_r

R = """
features <- function() model.matrix(as.formula(paste("~", right)), d)[, -1]
response <- function() eval(f[[2]], d)
times <- seq(0.1, 10, length.out = 10)
"""
PYTHON = """
names, times, w = right.split(" + "), np.linspace(0.1, 10, 10), d.get("w")
def features(): return pd.get_dummies(d[names], drop_first=True, dtype=float)
def scaled():
    x = features().to_numpy()
    return (x - x.mean(axis=0)) / x.std(axis=0)
def groups(): return [part for _, part in d.groupby(right)] if right != "1" else [d]
"""
SKSURV = """
from sksurv import ensemble, linear_model, svm, util
def y(): return util.Surv.from_arrays(d.status == 1, d.time)
"""
XGBOOST = """
import xgboost as xgb
def columns(): return d[names].astype({name: "category" for name in names if name == "site"})
def boost():
    labels = d.time.where(d.status == 1, -d.time)
    matrix = xgb.QuantileDMatrix(columns(), labels, weight=w, enable_categorical=True)
    return xgb.train({"objective": "survival:cox", "max_depth": 3, "eta": 0.1}, matrix, 50)
"""
PYCOX = """
import torch, torchtuples as tt
from pycox.models import LogisticHazard
torch.optim.Adam([torch.zeros(1)])
def train():
    x, labels = scaled().astype("float32"), LogisticHazard.label_transform(20, scheme="quantiles")
    y = labels.fit_transform(d.time.to_numpy("float32"), d.status.to_numpy("float32"))
    network = tt.practical.MLPVanilla(x.shape[1], [64, 64], labels.out_features, False, None)
    model = LogisticHazard(network, tt.optim.Adam(0.003), duration_index=labels.cuts)
    model.fit(x, y, 256, 3, verbose=False)
    return model
"""
STATSMODELS = "from statsmodels.duration import survfunc"


class Peer(NamedTuple):
    package: str
    setup: str | None  # None for a package of R
    steps: dict  # the call of each step. Those after the first find its result in `fit`
    intervals: bool  # whether it takes interval censoring

    @property
    def name(self):
        return f"R {self.package}" if self.setup is None else self.package

    def time(self, step, formula, data, patience):
        """The seconds that a step takes, which are infinite past `patience`."""
        call, right = self.steps[step], formula.partition(" ~ ")[2]
        if self.setup is None:
            setup = f"f <- {formula}; right <- '{right}'; w <- d$w; {R}"
            setup += "" if step == "fit" else f"fit <- {self.steps['fit']}"
            return run_r(f"survival {self.package}", data, setup, call, patience=patience)[0]
        setup = f"f, right = {formula!r}, {right!r}{PYTHON}{self.setup}\n"
        setup += "" if step == "fit" else f"fit = {self.steps['fit']}"
        return run_python(data, setup, call, patience=patience)[0]


def r(package, intervals=False, **steps):
    return Peer(package, None, steps, intervals)


def python(package, setup, intervals=False, **steps):
    return Peer(package, setup, steps, intervals)


def both_survivals(fitter, intervals, weights="weights=w", **steps):
    """R's survival, and its namesake on PyPI."""
    return [
        r("survival", intervals, fit=f"{fitter}(f, d, {weights})".replace(", )", ")"), **steps),
        python("survival", "import survival", intervals, fit=f"survival.{fitter}(f, d, {weights})"),
    ]


GLMNET = "features(), response(), family = 'cox', weights = w"
PRINTED = "print(summary(fit))"
PEERS = {
    "survfit": [
        *both_survivals("survfit", True, summary=PRINTED),
        python(
            "statsmodels",
            STATSMODELS,
            fit="[survfunc.SurvfuncRight(p.time, p.status, freq_weights=p.get('w')) for p in groups()]",
        ),
    ],
    "survdiff": [
        *both_survivals("survdiff", False, "", summary="print(fit)"),
        python("statsmodels", STATSMODELS, fit="survfunc.survdiff(d.time, d.status, d[right])"),
    ],
    "coxph": both_survivals("coxph", False, summary=PRINTED, predict="summary(survfit(fit, d, se.fit = FALSE), times)"),
    "coxnet": [
        r("glmnet", fit=f"glmnet({GLMNET})"),
        python("scikit-survival", SKSURV, fit="linear_model.CoxnetSurvivalAnalysis(l1_ratio=1).fit(scaled(), y())"),
    ],
    "coxnet_cv": [r("glmnet", fit=f"cv.glmnet({GLMNET}, nfolds = 3, nlambda = 20)")],
    "survreg": both_survivals(
        "survreg",
        True,
        summary=PRINTED,
        predict="1 - outer(predict(fit, d, type = 'lp'), times, function(m, t) psurvreg(t, m, fit$scale))",
    ),
    "aftrank buckley-james": [r("rms", fit="bj(f, d)")],
    "propodds": [r("timereg", fit="prop.odds(update(f, Event(time, status) ~ .), d, n.sim = 0)")],
    "crr": [r("cmprsk", fit="crr(d$time, d$status, features())", summary=PRINTED)],
    "mtlr": [r("MTLR", True, fit="mtlr(f, d, nintervals = 30)", predict="predict(fit, d)")],
    "mtlr_cv": [r("MTLR", True, fit="mtlr_cv(f, d, nintervals = 30, nfolds = 3, C1_vec = c(0.01, 1))")],
    "survboost cox": [python("xgboost", XGBOOST, fit="boost()")],
    "survtree": [
        r("rpart", fit="{t <- rpart(f, d, weights = w); prune(t, t$cptable[which.min(t$cptable[, 'xerror']), 'CP'])}")
    ],
    "survforest untuned": [
        r("ranger", fit="ranger(f, d, num.trees = 50, min.bucket = 15, case.weights = w, verbose = FALSE)"),
        python(
            "scikit-survival",
            SKSURV,
            fit="ensemble.RandomSurvivalForest(50, min_samples_leaf=15, n_jobs=-1).fit(features(), y(), w)",
            predict="fit.predict_survival_function(features(), return_array=True)",
        ),
    ],
    "survsvm": [python("scikit-survival", SKSURV, fit="svm.FastSurvivalSVM().fit(scaled(), y())")],
    "survnet plain": [python("pycox", PYCOX, fit="train()", predict="fit.predict_surv_df(scaled().astype('float32'))")],
}


@cache
def _installed(name, package):
    return r_version(package) if name != package else python_version(package) or python_version(package + "-cpu")


class Race:
    """One job's peers, on ever larger data."""

    def __init__(self, name, intervals):
        self.peers = [peer for peer in PEERS.get(name, ()) if peer.intervals or not intervals]
        self.least = {}  # by peer and step: its time on fewer rows, which it will not better on more

    def run(self, ours, formula, data):
        """For each step that a peer has: the fastest, its time, and whether that is only a lower bound.

        A summary's time includes the fit's, since R works out its tests in the one and survstat in the other. A peer
        is stopped once it has taken five seconds and three times as long as survstat.
        """
        found = {}
        for peer in self.peers:
            if not _installed(peer.name, peer.package):
                print(f"{peer.name} is not installed, and is skipped")
                continue
            for step in peer.steps:
                patience, seconds = max(5, 3 * ours[step]), self.least.get((peer.name, step), 0)
                if bound := seconds >= patience:
                    found.setdefault(step, []).append((seconds, peer.name, bound))
                    break
                try:
                    seconds = peer.time(step, formula, data, patience)
                except ChildProcessError as error:
                    print(f"{peer.name} fails at {step}: {' '.join(str(error).split())[-120:]}")
                    break
                bound = bool(seconds == np.inf)
                self.least[peer.name, step] = patience if bound else float(seconds)
                seconds = self.least[peer.name, step] + (step == "summary") * self.least[peer.name, "fit"]
                found.setdefault(step, []).append((seconds, peer.name, bound))
                if bound:
                    break
        return {step: min(times) for step, times in found.items()}
