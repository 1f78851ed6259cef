"""coxnet against glmnet and scikit-survival, on the same lambdas. Ours starts from a frame, the peers from a matrix.

Words on the command line select the jobs whose names have them all. "r", "sksurv" or "alone" limit the peers.
"""

import sys

import numpy as np
from harness import duration, machine, median_seconds, python_version, r_version, run_python, run_r, simulate

import survstat as ss

FORMULA = "Surv(time, status) ~ ."
JOBS = {  # rows, columns, columns with an effect, alpha, lambda_min_ratio, target
    "wide sparse": (1000, 5000, 20, 1, 0.05, "2x"),
    "wide dense": (1000, 5000, 5000, 1, 0.05, "2x"),
    "wide ridge": (1000, 5000, 20, 0, 0.01, ""),
    "tall": (100_000, 50, 20, 1, 0.01, ""),
    "small": (200, 10, 5, 1, 0.01, ""),
    "cv genes": (300, 1000, 10, 1, 0.05, ""),
    "cv tall": (10_000, 50, 20, 1, 0.01, ""),
}


def make(n, p, real):
    data = simulate(n, real)
    noise = simulate(n, p, seed=1).iloc[:, 2 + real :]
    return data.join(noise).copy()


def objective(data, beta, lam, alpha):
    """glmnet's objective, from the definition. The times have no ties."""
    data = data.sort_values("time", ascending=False)
    x = data.iloc[:, 2:].to_numpy()
    scores, b = x @ beta, beta * x.std(axis=0)
    loss = data["status"].to_numpy() @ (np.logaddexp.accumulate(scores) - scores) / len(x)
    return loss + lam * (alpha * np.abs(b).sum() + (1 - alpha) * b @ b / 2)


def peers(data, lambdas, alpha, folds, wanted):
    """Each peer's name and time, and its coefficients at the last lambda."""
    listed = ",\n".join(map(repr, lambdas.tolist()))
    if not wanted or "r" in wanted:
        setup = f"x <- as.matrix(d[-(1:2)]); y <- Surv(d$time, d$status); lambda <- c({listed})"
        arguments = f"x, y, family = 'cox', alpha = {alpha}, lambda = lambda, cox.ties = 'breslow'"
        job = f"cv.glmnet({arguments}, nfolds = 10)$glmnet.fit" if folds else f"glmnet({arguments})"
        if r_version("glmnet"):
            yield "glmnet", *run_r("survival glmnet", data, setup, job, "result$beta[, ncol(result$beta)]")
        else:
            print("glmnet is not installed, and is skipped", file=sys.stderr)
    if (not wanted or "sksurv" in wanted) and alpha and not folds:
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
    wanted = {"r", "sksurv", "alone"} & set(words)
    print(machine(), end="\n\n")
    print("| job | survstat | peer | ratio | target | last objective minus the peer's |\n|---|---|---|---|---|---|")
    for label, (n, p, real, alpha, ratio, target) in JOBS.items():
        if not set(words) - wanted <= set(label.split()):
            continue
        data, folds = make(n, p, real), "cv" in label
        first = ss.coxnet(FORMULA, data, alpha=alpha, nlambda=1).lambda_max
        lambdas = first * np.geomspace(1, ratio, 100)

        def job(data=data, alpha=alpha, lambdas=lambdas, folds=folds):
            options = {"verbose": None} if folds else {}
            fitter = ss.coxnet_cv if folds else ss.coxnet
            return fitter(FORMULA, data, alpha=alpha, lambdas=lambdas, ties="breslow", **options).path

        ours, rows = median_seconds(job), []
        for peer, seconds, beta in peers(data, lambdas, alpha, folds, wanted):
            mine, theirs = (objective(data, b, lambdas[-1], alpha) for b in (job().to_numpy()[-1], beta))
            rows.append([f"{peer}, {duration(seconds)}", f"{seconds / ours:.1f}x", target, f"{mine - theirs:.1e}"])
        for cells in rows or [["", "", target, ""]]:
            print("|", " | ".join([f"{label}, {n:,} x {p:,}", duration(ours), *cells]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
