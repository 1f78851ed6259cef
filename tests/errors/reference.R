# Writes reference.json. Run from the repository's root: Rscript tests/errors/reference.R
library(survival); library(prodlim); library(riskRegression); library(jsonlite)

set.seed(2)
n <- 1500
d <- data.frame(z = round(rnorm(n), 2), g = sample(c("p", "q"), n, TRUE))
d$arm <- c("a", "b", "c")[1 + rbinom(n, 2, plogis(d$z))]
risk <- exp(0.6 * d$z - 0.5 * (d$arm == "b"))  # of both causes, so that Cox's model of any event is right too
latent <- cbind(rexp(n, 0.05), rexp(n, 0.1 * risk), rexp(n, 0.06 * risk))
d$code <- apply(latent, 1, which.min) - 1
d$time <- round(apply(latent, 1, min), 6)
d$status <- as.integer(d$code > 0)
rows <- d
d$arm <- factor(d$arm); d$g <- factor(d$g)
times <- c(2, 5, 10)

standardized <- function(fit, ...) {
  found <- ate(fit, data = d, treatment = "arm", times = times, verbose = FALSE, ...)
  risks <- found$meanRisk[order(treatment, time)]
  against_first <- function(table) table[A == "a"][order(B, time)]
  differences <- against_first(found$diffRisk)
  list(risk = risks$estimate, risk_se = risks$se, difference = differences$estimate, se = differences$se,
       ratio = against_first(found$ratioRisk)$estimate)
}
cox <- function(formula) standardized(eval(bquote(coxph(.(as.formula(formula)), d, x = TRUE))), product.limit = FALSE)
formulas <- paste("Surv(time, status) ~", c("arm + z + g", "arm * z", "arm + z + strata(g)", "strata(arm) + z"))

by_cause <- CSC(Hist(time, code) ~ arm + z, data = d[c("time", "code", "arm", "z")])

new <- data.frame(z = c(-1, 1), arm = c("a", "b"))
fit <- coxph(Surv(time, status) ~ arm + z, d)
given <- summary(survfit(fit, new, start.time = 3), times = c(5, 10))
km <- summary(survfit(Surv(time, status) ~ arm, d, start.time = 3), times = c(5, 10))
means <- summary(survfit(Surv(time, status) ~ arm, d), rmean = 10)$table

write_json(list(
  rows = rows, times = times,
  cox = setNames(lapply(formulas, cox), formulas),
  causes = standardized(by_cause, cause = 1),
  conditional = list(survival = c(given$surv), se = c(given$std.err), lower = c(given$lower), upper = c(given$upper)),
  conditional_km = list(survival = km$surv, se = km$std.err),
  rmean = list(estimate = means[, "rmean"], se = means[, "se(rmean)"])
), "tests/errors/reference.json", digits = 10, dataframe = "columns")
