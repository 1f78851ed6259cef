"""What survcnn learns, at its defaults, from simulated images with and without a covariate that they do not show."""

import time

from harness import duration, machine

import survstat as ss
from survstat.nn import simulate_slides, survcnn

train, test = simulate_slides(500, 48), simulate_slides(1000, 48, seed=1)
y, left = ss.Surv(test.time, test.status), "Surv(time, status) ~ "
jobs = {
    "marker alone, by coxph": (lambda: ss.coxph(left + "marker", train), test.marker),
    "images alone": (lambda: survcnn(left + "1", train, images="regions"), test.grade),
    "images and marker": (lambda: survcnn(left + "marker", train, images="regions"), test.grade + 1.5 * test.marker),
}
print(machine())
print("| model | concordance | that of the true risk from the same inputs | integrated Brier score | CPU time |")
print("|---|---|---|---|---|")
for name, (job, truth) in jobs.items():
    began = time.process_time()
    fit = job()
    taken, scores = time.process_time() - began, ss.evaluate(fit, test)
    cells = (
        f"{value:.3f}" for value in (scores["concordance"], ss.concordance(y, truth).c, scores["integrated_brier"])
    )
    print(f"| {name} | {' | '.join(cells)} | {duration(taken)} |", flush=True)
