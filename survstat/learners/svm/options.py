"""The arguments of `survsvm` that belong to one loss or one kernel, checked and with their defaults."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from survstat._util.arguments import choice, number, numbers, whole
from survstat._util.errors import InputError
from survstat.learners.svm.kernels import KERNELS, MOST_LANDMARKS, Kernel

LOSSES = ("rank", "svcr", "svrc", "quantile")
# Each is for an event predicted too early, an event too late, a censored row too early and a censored row too late.
_SVRC = {"costs": (1.0, 2.0, 1.0, 0.1), "epsilon": (0.1, 0.05, 0.1, 0.5)}
# For each option, the argument that decides whether it applies, and the values for which it does
_OWNERS = {
    "rank_ratio": ("loss", "rank"),
    "epsilon": ("loss", "svcr", "svrc"),
    "costs": ("loss", "svrc"),
    "tau": ("loss", "svcr", "svrc", "quantile"),
    "gamma": ("kernel", "rbf", "poly"),
    "degree": ("kernel", "poly"),
    "coef0": ("kernel", "poly"),
    "landmarks": ("kernel", "rbf", "poly"),
}
LEAST_TAU = 0.001  # so that both sides of a hinge have a slope


def _within(name: str, value: Any, *, default: float, least: float, most: float) -> float:
    return number(name, default if value is None else value, least=least, most=most)


def _four(name: str, value: Any) -> tuple[float, ...]:
    values = numbers(name, _SVRC[name] if value is None else value)
    if values.shape != (4,) and (values.ndim or name == "costs"):
        raise InputError(
            f"{name} must be four numbers: for an event predicted too early and too late, then for a censored row"
        )
    return tuple(number(name, each, least=0, most=1000) for each in np.broadcast_to(values, 4))


@dataclass(frozen=True)
class SVMOptions:
    """`survsvm`'s options. One is None if the loss or the kernel has no use for it, or if the data will decide it."""

    loss: str
    kernel: str
    C: float
    rank_ratio: float | None = None
    epsilon: float | tuple[float, ...] | None = None
    costs: tuple[float, ...] | None = None
    tau: float | None = None
    gamma: float | None = None
    degree: int | None = None
    coef0: float | None = None
    landmarks: int | None = None

    def checked(self) -> Self:
        """The options as a user or a file gave them, checked and with their defaults."""
        loss = choice("loss", self.loss, LOSSES)
        kernel = choice("kernel", self.kernel, KERNELS)
        own: dict[str, Any] = {"loss": loss, "kernel": kernel, "C": number("C", self.C, least=1e-10, most=1e8)}
        for name, (setting, *owners) in _OWNERS.items():
            if getattr(self, name) is not None and own[setting] not in owners:
                wanted = " or ".join(map(repr, owners))
                raise InputError(f"{name} has no meaning for {setting}={own[setting]!r}; it is for {wanted}")

        if loss == "rank":
            own["rank_ratio"] = _within("rank_ratio", self.rank_ratio, default=1, least=0, most=1)
        else:
            own["tau"] = _within("tau", self.tau, default=0.5, least=LEAST_TAU, most=1 - LEAST_TAU)
        if loss == "svcr":
            own["epsilon"] = _within("epsilon", self.epsilon, default=0, least=0, most=1000)
        elif loss == "svrc":
            own["costs"] = _four("costs", self.costs)
            own["epsilon"] = _four("epsilon", self.epsilon)
            if not min(own["costs"][:2]) > 0:
                raise InputError("costs must begin with two numbers above 0, which are those of an event")
        if kernel == "poly":
            own["degree"] = whole("degree", 3 if self.degree is None else self.degree, least=1, most=10)
            own["coef0"] = _within("coef0", self.coef0, default=1, least=0, most=1e6)
        if self.gamma is not None:
            own["gamma"] = number("gamma", self.gamma, least=1e-250, most=1e250)
        if self.landmarks is not None:
            own["landmarks"] = whole("landmarks", self.landmarks, least=1, most=MOST_LANDMARKS)
        return type(self)(**own)

    @property
    def predicts_time(self) -> bool:
        """Whether a score is a log time, rather than only a rank."""
        return self.rank_ratio != 1

    @property
    def takes(self) -> set[str]:
        """The kinds of response that the loss can honour, as `checks.KINDS` names them."""
        if not self.predicts_time:
            return {"left", "interval", "entry", "censored at 0", "event at 0", "negative"}
        return {"entry", "censored at 0"} if self.loss == "quantile" else {"left", "interval", "censored at 0"}

    @property
    def model(self) -> str:
        """What messages call the fitter."""
        mixed = self.loss == "rank" and self.predicts_time
        return "survsvm with " + ("rank_ratio below 1" if mixed else f"loss={self.loss!r}")

    def kernel_with(self, gamma: float) -> Kernel:
        return Kernel(self.kernel, gamma, self.degree or 1, self.coef0 or 0.0)

    def describe(self) -> str:
        """The loss in words, for a summary."""

        def some(values: Any) -> str:
            return ", ".join(f"{value:g}" for value in np.atleast_1d(values))

        if self.loss == "rank":
            mix = f", with regression on log time (rank_ratio {some(self.rank_ratio)})" if self.predicts_time else ""
            return "ranking by squared hinges" + mix
        margin = f"epsilon {some(self.epsilon or 0)}"
        if self.tau != 0.5:
            margin += f"; tilted to tau {some(self.tau)}"
        if self.loss == "svcr":
            return f"regression on censored log times (SVCR), {margin}"
        if self.loss == "svrc":
            return f"asymmetric regression on log time (SVRc), costs {some(self.costs)}; {margin}"
        return f"the {some(self.tau)} quantile of log time, with censoring weights"
