"""coxnet against glmnet and scikit-survival, like for like: the same lambdas, ties and number of folds, on one thread.

    path      coxnet(lambdas=...), which searches nothing, against glmnet and scikit-survival
    default   coxnet(), which also chooses its lambda on five folds, against cv.glmnet(nfolds = 5)
    cv        coxnet_cv(lambdas=...) against cv.glmnet, on the same ten folds

Ours starts from a frame, and the peers from a matrix. Words on the command line select the jobs whose names have them
all. "r", "sksurv" or "alone" limit the peers, and "threads" gives ours every core.
"""

import sys

import numpy as np
import pandas as pd
from harness import duration, machine, median_seconds, python_version, r_version, run_python, run_r, simulate
from scipy import sparse

import survstat as ss

FORMULA = "Surv(time, status) ~ ."
JOBS = {  # rows, columns, columns with an effect, alpha, lambda_min_ratio
    "path wide few": (1000, 5000, 20, 1, 0.05),
    "path wide many": (1000, 5000, 5000, 1, 0.05),
    "path wide ridge": (1000, 5000, 20, 0, 0.01),
    "path tall": (100_000, 50, 20, 1, 0.01),
    "path small": (200, 10, 5, 1, 0.01),
    "path sparse": (5000, 2000, 20, 1, 0.05),
    "default genes": (300, 1000, 10, 1, 0.01),
    "default tall": (3000, 50, 20, 1, 1e-4),
    "default small": (200, 10, 5, 1, 1e-4),
    "cv genes": (300, 1000, 10, 1, 0.05),
    "cv tall": (10_000, 50, 20, 1, 0.01),
}
DENSITY = 0.01  # of the sparse job


def make(n, p, real):
    data = simulate(n, real)
    noise = simulate(n, p, seed=1).iloc[:, 2 + real :]
    return data.join(noise).copy()


def make_sparse(n, p, real):
    rng = np.random.default_rng(0)
    x = (rng.random((n, p)) < DENSITY) * 1.0
    time = rng.exponential(size=n) / np.exp(x[:, :real] @ rng.normal(0, 1.5, real))
    outcome = pd.DataFrame({"time": time, "status": (rng.random(n) < 0.7) * 1})
    return outcome.join(pd.DataFrame(x).add_prefix("x"))


def objective(data, beta, lam, alpha):
    """glmnet's objective, from the definition. The times have no ties."""
    data = data.sort_values("time", ascending=False)
    x = data.iloc[:, 2:].to_numpy()
    scores, b = x @ beta, beta * x.std(axis=0)
    loss = data["status"].to_numpy() @ (np.logaddexp.accumulate(scores) - scores) / len(x)
    return loss + lam * (alpha * np.abs(b).sum() + (1 - alpha) * b @ b / 2)


def ours(kind, data, alpha, ratio, is_sparse, n_jobs):
    """The job, which returns the fit of all the rows."""
    formula = FORMULA
    n = len(data)
    if is_sparse:
        formula = "Surv(time, status) ~ x"
        data = {"time": data["time"], "status": data["status"], "x": sparse.csc_array(data.iloc[:, 2:].to_numpy())}
    options = {"alpha": alpha, "ties": "breslow", "n_jobs": n_jobs}
    if kind == "default":
        return lambda: ss.coxnet(formula, data, lambda_min_ratio=ratio, **options)
    options["lambdas"] = ss.coxnet(formula, data, nlambda=1, **options).lambda_max * np.geomspace(1, ratio, 100)
    if kind == "cv":
        return lambda: ss.coxnet_cv(formula, data, foldid=np.arange(n) % 10, verbose=None, **options).fit
    return lambda: ss.coxnet(formula, data, **options)


def peers(kind, data, lambdas, alpha, is_sparse, wanted):
    """Each peer's name and time, and its coefficients at the last lambda."""
    listed = ",\n".join(map(repr, lambdas.tolist()))
    if not wanted or "r" in wanted:
        setup = f"x <- as.matrix(d[-(1:2)]); y <- Surv(d$time, d$status); lambda <- c({listed})"
        if is_sparse:
            setup += "; x <- Matrix(x, sparse = TRUE)"
        arguments = f"x, y, family = 'cox', alpha = {alpha}, lambda = lambda, cox.ties = 'breslow'"
        name, job = {
            "path": ("glmnet", f"glmnet({arguments})"),
            "default": ("cv.glmnet", f"cv.glmnet({arguments}, nfolds = 5)$glmnet.fit"),
            "cv": ("cv.glmnet", f"cv.glmnet({arguments}, foldid = rep_len(1:10, nrow(x)))$glmnet.fit"),
        }[kind]
        if r_version("glmnet"):
            yield name, *run_r("survival glmnet", data, setup, job, "result$beta[, ncol(result$beta)]")
        else:
            print("glmnet is not installed, and is skipped", file=sys.stderr)
    if (not wanted or "sksurv" in wanted) and alpha and kind == "path":
        setup = (
            "from sksurv.linear_model import CoxnetSurvivalAnalysis as Net; from sksurv.util import Surv\n"
            "x = d.iloc[:, 2:].to_numpy(); sd = x.std(axis=0); x = (x - x.mean(axis=0)) / sd\n"
            "y = Surv.from_arrays(d.status == 1, d.time)"
        )
        job = f"Net(alphas=[{listed}], l1_ratio={float(alpha)}).fit(x, y)"
        if python_version("scikit-survival"):
            yield "scikit-survival", *run_python(data, setup, job, "result.coef_[:, -1] / sd")
        else:
            print("scikit-survival is not installed, and is skipped", file=sys.stderr)


def main(words):
    wanted = {"r", "sksurv", "alone"} & words
    n_jobs = None if "threads" in words else 1
    print(machine(), end="\n\n")
    print("| job | survstat | peer | ratio | last objective minus the peer's |\n|---|---|---|---|---|")
    for label, (n, p, real, alpha, ratio) in JOBS.items():
        if not words - wanted - {"threads"} <= set(label.split()):
            continue
        kind = label.split()[0]
        is_sparse = "sparse" in label
        data = make_sparse(n, p, real) if is_sparse else make(n, p, real)
        job = ours(kind, data, alpha, ratio, is_sparse, n_jobs)
        own_seconds = median_seconds(job)
        fit = job()
        own_objective = objective(data, fit.path.to_numpy()[-1], fit.lambdas[-1], alpha)
        rows = []
        for peer, seconds, beta in peers(kind, data, fit.lambdas, alpha, is_sparse, wanted):
            difference = own_objective - objective(data, beta, fit.lambdas[-1], alpha)
            rows.append([f"{peer}, {duration(seconds)}", f"{seconds / own_seconds:.1f}x", f"{difference:.1e}"])
        for cells in rows or [["", "", ""]]:
            print("|", " | ".join([f"{label}, {n:,} x {p:,}", duration(own_seconds), *cells]), "|", flush=True)


if __name__ == "__main__":
    main(set(sys.argv[1:]))
