"""Every fitter, with options that make it quick, and one data set that can be read in every way."""

import inspect
import pickle
import warnings
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec

import numpy as np
import pandas as pd

import survstat as ss

TIMES = np.array([2.0, 5.0, 9.0, 14.0]) + 1e-3
RESPONSE = "Surv(time, event)"
QUICK = {"epochs": 5, "learning_rate": 0.03}


@dataclass(frozen=True)
class Model:
    """A fitter of a plain frame, whose result has curves. A subclass makes other inputs, or reads another result."""

    fitter: str
    options: dict = field(default_factory=dict)
    shown: str = ""  # the options that the manual's table gives
    right: str = "a + b + g"
    response: str = RESPONSE
    tolerance: float = 1e-5
    needs: tuple = ("g",)  # a row without these cannot be predicted
    refusal: str = ""  # words that refuse any other response
    counts: str = ""  # "estimates" or "risk": the method below for which whole weights are repeated rows
    threaded_rows: int = 0  # enough for the fit to start threads

    has_curves = True

    @property
    def name(self):
        return f"{self.fitter}({self.shown})" if self.shown else self.fitter

    @property
    def extra(self):
        """The optional library that it needs. Without that, it is left out of `MODELS`."""
        if self.fitter == "survboost":
            return None if "learner" in self.options else "lightgbm"
        return "torch" if self.fitter in ss.nn.__all__ else None

    @property
    def function(self):
        return getattr(ss, self.fitter, None) or getattr(ss.nn, self.fitter)

    def if_taken(self, **options):
        return {name: value for name, value in options.items() if name in inspect.signature(self.function).parameters}

    def inputs(self, data):
        """A simulated frame as the fitter takes it, row for row. Rows of one `subject` are predicted together."""
        return data.assign(subject=np.arange(len(data)))

    def data(self, n=240, seed=0, tied=False):
        return self.inputs(simulated(n, seed, tied))

    def formula(self, response=None, more=""):
        return f"{response or self.response} ~ {self.right}{more}"

    def fit(self, data, response=None, more="", **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ss.GridWarning)
            result = self.function(self.formula(response, more), data, **self.options | options)
        return result.fit if self.fitter.endswith("_cv") else result

    def estimates(self, fit, data=None, unit=1):
        """Numbers that sum up a result, for rows of `data`, whose times have been multiplied by `unit`."""
        curves = fit.curves(in_unit(self.data(30, 1), unit) if data is None else data)
        incidences = [curves.incidence(TIMES * unit, cause) for cause in curves.causes[1:]]
        return np.hstack([curves.survival(TIMES * unit), *incidences])

    def risk(self, fit, data=None):
        return fit.predict(self.data(30, 1) if data is None else data, type="risk")

    def statistic(self, fit):
        """For a model without curves, a number that every option should change."""
        return self.estimates(fit)[0]

    def bands(self, fit, data):
        return fit.curves(data).bands(TIMES[1])

    def reopened(self, fit, path):
        fit.save(path)
        return ss.load(path)


class OfLogTimes(Model):
    """A regression of log times that refuses coarse ones. Its tied times start later, where a month is a small step."""

    def data(self, n=240, seed=0, tied=False):
        data = super().data(n, seed, tied)
        return data.assign(time=data.time + 1) if tied else data


class WithAnEdge(Model):
    """A family that has a simpler one at its edge, where the best fit may lie if the response is misread."""

    def fit(self, data, response=None, more="", **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ss.ConvergenceWarning)
            return super().fit(data, response, more, **options)


class OfCured(WithAnEdge):
    """One row in five never has the event."""

    def inputs(self, data):
        cured = np.arange(len(data)) % 5 == 0
        last = data.time.mask(cured, data.time + 20)
        ends = {"time": last, "t1": data.t1.mask(cured, last), "t2": data.t2.mask(cured), "event": data.event * ~cured}
        return super().inputs(data).assign(**ends)


class OfHeavyTails(WithAnEdge):
    """Log times have logistic noise, without which the generalised F would be a generalised gamma."""

    def inputs(self, data):
        factor = np.exp(np.random.default_rng(2).logistic(0, np.where(data.site == "east", 0.4, 0.8)))
        return in_unit(super().inputs(data), factor)


class OfExcess(Model):
    """A constant background hazard. The curves are relative survival, which is not scored against the deaths."""

    has_curves = False

    def fit(self, data, response=None, more="", **options):
        rates = np.full(len(data), 0.1 / float(data["time"].max()))
        return super().fit(data, response, more, bhazard=rates, **options)

    def statistic(self, fit):
        return fit.loglik + fit.se.sum() * 100


class Stack(Model):
    """Its members are named, to be quick. For left or interval censoring, which a forest refuses, it picks its own."""

    def fit(self, data, response=None, more="", **options):
        picking = {"members": None} if "type=" in (response or "") else {}
        return super().fit(data, response, more, **options | picking)


class OfImages(Model):
    """The covariate b is seen only as the brightness of an image."""

    def inputs(self, data):
        patients = np.arange(len(data))  # a cluster() is one patient here
        return data.assign(subject=patients, family=patients, image=[b + np.eye(6) for b in data.b])


class OfLog(Model):
    """Each row is a session, and its `time` the gap that follows. A user's last is censored by the log's end, at 0."""

    def inputs(self, data):
        user = (data.event == 0).cumsum() % (data.event == 0).sum()
        ago = data.time.iloc[data.event.to_numpy().argsort(kind="stable")].groupby(user).cumsum()
        return data.assign(subject=user, when=-ago)


class OfGroups(Model):
    """A test between the groups of g, which has no curves."""

    has_curves = False

    def estimates(self, fit, data=None, unit=1):
        return np.r_[np.ravel(fit.chisq), np.ravel(fit.obs - fit.exp)]

    def risk(self, fit, data=None):
        return ("g=" + (self.data(30, 1) if data is None else data).g).map(fit.obs / fit.exp)

    def bands(self, fit, data):
        raise ss.InputError("a test has no bands")

    def reopened(self, fit, path):
        return pickle.loads(pickle.dumps(fit))  # a test predicts nothing, so it has no file


class OfStates(Model):
    """A multi-state model, in which subjects start in either of two states."""

    def inputs(self, data):
        return super().inputs(data).assign(state=np.where(data.b > 0, "frail", "well"))


class OfMatchedSets(Model):
    """A comparison of those who had an event with the others who share their b. It has no times."""

    has_curves = False

    def estimates(self, fit, data=None, unit=1):
        return (fit.coef / fit.se).to_numpy()

    def risk(self, fit, data=None):
        return fit.predict(self.data(30, 1) if data is None else data, type="risk", reference="zero")


class OfMeans(Model):
    """The mean number of events, where each row is a subject who is followed from `when`, before time 0."""

    has_curves = False

    def inputs(self, data):
        return super().inputs(data).assign(when=-1.0)

    def fit(self, data, response=None, more="", **options):
        return super().fit(data, response, more, id=np.arange(len(data)), **options)

    def estimates(self, fit, data=None, unit=1):
        return fit.predict(self.data(30, 1) if data is None else data, times=TIMES * unit).to_numpy().ravel()

    def statistic(self, fit):
        return self.bands(fit, self.data(30, 1))[1].sum()

    def bands(self, fit, data):
        table = fit.predict(data, times=TIMES[1], se_fit=True)
        return table["lower"].to_numpy(), table["upper"].to_numpy()


@dataclass(frozen=True)
class Corrected(Model):
    """A fit that `verb` corrects. That is done on its own rows, so that whatever is done to the data reaches both."""

    verb: str = ""

    @property
    def name(self):
        return f"{self.verb}({self.fitter})"

    def fit(self, data, response=None, more="", **options):
        original = super().fit(data, response, more, **options)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* was given rows that the fit was made from")
            return getattr(ss, self.verb)(original, data, weights=options.get("weights"))

    def estimates(self, fit, data=None, unit=1):
        curves = super().estimates(fit, data, unit)
        if self.verb != "conformal":
            return curves
        return np.column_stack([curves, fit.predict(self.data(30, 1) if data is None else data) / unit])


class OfWholeCohort(Model):
    """A case-cohort sample whose subcohort is everyone."""

    def fit(self, data, response=None, more="", **options):
        design = {"subcoh": np.ones(len(data)), "cohort_size": data["time"].count()}
        if "weights" in options:
            raise ss.InputError("cch has no argument weights")
        return super().fit(data, response, more, **design | options)


class OfTransitions(Model):
    """A list of formulas, by which the two ways out of the first state share a coefficient."""

    def formula(self, response=None, more=""):
        return [super().formula(response, more), "1:0 ~ b / common"]


def each(fitter, argument, values, options=None, **fields):
    return [Model(fitter, {argument: value, **(options or {})}, f'{argument}="{value}"', **fields) for value in values]


EVERY_MODEL = [
    Model("survfit", right="g", counts="estimates"),
    OfStates(
        "survfit",
        {"istate": "state"},
        "istate=",
        right="g",
        response="Surv(time, cause)",
        refusal="not categorical",
        counts="estimates",
    ),
    OfGroups("survdiff", right="g", counts="estimates"),
    OfMeans("mcf", right="g", response="Surv(when, time, event)", refusal="start, stop", counts="estimates"),
    Model("coxph", counts="estimates", threaded_rows=150_000),
    *(Model(name, shown="a random intercept", right="a + g + (1 | b)") for name in ("coxph", "survreg")),
    OfTransitions("coxph", shown="[formulas]", response="Surv(time, cause)", refusal="categorical", counts="estimates"),
    Model("coxph", shown="s(), pspline()", right="s(a) + pspline(b, df = 2) + g", counts="estimates", tolerance=1e-4),
    Model("coxph", {"firth": True}, "firth=True", counts="estimates"),
    Model(
        "coxph", {"tt": "x * log(t)"}, 'tt="x * log(t)"', "a + b + g + tt(a)", counts="estimates", threaded_rows=1500
    ),
    Model("aareg", counts="estimates"),
    Model("coxnet", {"nlambda": 10}, counts="estimates"),
    Model("coxnet_cv", {"nlambda": 10, "nfolds": 3}, threaded_rows=20_000),
    Model("survreg", counts="estimates", threaded_rows=60_000),
    *each("survreg", "dist", ["gengamma", "piecewise", "spline"], counts="estimates"),
    OfHeavyTails("survreg", {"dist": "genf"}, 'dist="genf"', counts="estimates"),
    OfCured("survreg", {"cure": "~ a"}, "cure=", counts="estimates"),
    OfExcess("survreg", shown="bhazard=", counts="estimates"),
    Model("aftrank", {"method": "gehan"}, 'method="gehan"', counts="estimates"),
    OfLogTimes("aftrank", {"method": "buckley-james"}, 'method="buckley-james"', counts="estimates"),
    Model("propodds", counts="estimates"),
    Model("crr", {"cause": "relapse"}, response="Surv(time, cause)", refusal="categorical", counts="estimates"),
    OfMatchedSets("clogit", {"method": "efron"}, right="a + g + strata(b)", response="event", refusal="the cases"),
    OfWholeCohort("cch"),
    Corrected("coxph", verb="recalibrate", tolerance=1e-4),
    Corrected("coxph", verb="conformal"),
    Model("mtlr", tolerance=1e-4, threaded_rows=5000),
    Model("mtlr_cv", {"C1_vec": [0.01, 0.1, 1], "nfolds": 3}, tolerance=1e-4, threaded_rows=2000),
    Model("survboost"),
    *each("survboost", "loss", ["cox", "weibull", "ipcw", "buckley-james", "cindex", "mtlr"], {"n_rounds": 20}),
    *each("survboost", "learner", ["linear", "spline"], {"n_rounds": 40}),
    *each("survtree", "split", ["logrank", "kl"], {"min_leaf": 30}),
    *each("survforest", "split", ["logrank", "kl"], {"n_trees": 20}, threaded_rows=1000),
    Stack("survstack", {"members": {"mtlr": {}, "survforest": {"n_trees": 20, "min_leaf": 10}}}, tolerance=1e-4),
    *each("survsvm", "loss", ["rank", "svcr", "svrc", "quantile"], counts="risk"),
    Model("survsvm", {"kernel": "rbf"}, 'kernel="rbf"', counts="risk"),
    Model("survnet", {"epochs": 15}),
    *each(
        "survnet",
        "loss",
        ["cox", "luck", "piecewise", "plann", "deephit", "weibull", "mixture"],
        {"epochs": 15, "hidden": 16, "learning_rate": 0.02},
    ),
    Model("deepgp", {"epochs": 20, "inducing": 8}),
    Model("deeplatent", {"epochs": 15, "learning_rate": 0.02}, needs=("a", "b", "g")),
    OfImages(
        "survcnn",
        {"images": "image", "backbone": [2], "patch": 4, "samples": 2, "average": 2, "batch_size": 64, **QUICK},
        right="a + g",
        needs=("image",),
    ),
    OfLog(
        "survrnn",
        {"user": "subject", "time": "when", "end": 0, "hidden": 8, **QUICK},
        response="",
        needs=("when",),
        refusal="gaps between sessions are the response",
    ),
]
MODELS = [model for model in EVERY_MODEL if model.extra is None or find_spec(model.extra)]


@cache
def _simulated(n, seed):
    random = np.random.default_rng(seed)
    a, b, g = random.normal(size=n).round(3), random.integers(0, 5, n), random.choice(["p", "q", "r"], n)
    true = 10 * (random.exponential(size=n) / np.exp(a + 0.2 * (b - 2) + (g == "q") - 0.8 * (g == "r"))) ** (1 / 1.5)
    stop, gap = random.exponential(30, n), random.uniform(1, 4, (2, n))
    time, event = np.minimum(true, stop), true <= stop
    return pd.DataFrame(
        {
            "time": time,
            "event": event.astype(int),
            "a": a,
            "b": b,
            "g": g,
            "start": time * random.uniform(-0.3, 0.8, n).clip(0),
            "t1": np.where(event, time / (1 + gap[0] / 8), time),
            "t2": np.where(event, time + gap[1], np.nan),
            "cause": pd.Categorical.from_codes(event * (1 + (random.random(n) < 0.3)), ["none", "relapse", "death"]),
            "w": np.where(time < 5, 3, 1),
            "site": random.choice(["east", "west"], n),
            "family": random.integers(0, n // 3, n),
            "known": random.normal(size=n) / 2,
        }
    )


def simulated(n=240, seed=0, tied=False):
    """A higher `a`, and g = "q", mean earlier events. `tied` rounds times to whole numbers, and `a` too."""
    data = _simulated(n, seed).copy()
    if tied:
        data[["start", "t1"]], data[["time", "t2"]] = np.floor(data[["start", "t1"]]), np.ceil(data[["time", "t2"]])
        data["a"] = data.a.round()
    return data


def in_unit(data, unit):
    return data.assign(**{name: data[name] * unit for name in ("time", "start", "t1", "t2", "when") if name in data})


def shuffled(data):
    return data.sample(frac=1, random_state=0).set_axis(["same"] * len(data))
