# Writes reference.json: flexsurv's fits with a cured fraction, a background hazard or the generalised F, and R's BIC.
# Run it from this folder.
suppressMessages({library(flexsurv); library(jsonlite)})
read <- function(name) read.csv(file.path("../../datasets", paste0(name, ".csv")), stringsAsFactors = TRUE)
colon <- transform(subset(read("colon"), etype == 2), years = time / 365.25, treated = as.numeric(rx == "Lev+5FU"))
colon <- transform(colon, rate = 3e-5 * exp(0.095 * (age + years)), entry = ifelse(id %% 3 == 0, years / 2, 0))
colon <- transform(colon, w = 1 + id %% 2, t1 = ifelse(status == 1, floor(years) + 0.001, years))
colon$t2 <- ifelse(colon$status == 1, ceiling(colon$years), NA)
colon$chance <- ifelse(colon$status == 1, 1 - exp(-colon$rate * (colon$t2 - colon$t1)), 0)
new <- data.frame(treated = 0:1, node4 = 1:0)
control <- list(reltol = 1e-14, maxit = 5000)

dcure <- function(x, shape, scale, cured, log = FALSE) {
  value <- base::log(1 - cured) + dweibull(x, shape, scale, log = TRUE)
  if (log) value else exp(value)
}
pcure <- function(q, shape, scale, cured, lower.tail = TRUE, log.p = FALSE) {
  value <- (1 - cured) * pweibull(q, shape, scale)
  if (!lower.tail) value <- 1 - value
  if (log.p) log(value) else value
}
cure <- list(
  name = "cure", pars = c("shape", "scale", "cured"), location = "scale", transforms = c(log, log, qlogis),
  inv.transforms = c(exp, exp, plogis), inits = function(t) c(1, 2, 0.4)
)
right <- Surv(years, status) ~ treated + node4
delayed <- Surv(entry, years, status) ~ treated + node4
intervals <- Surv(t1, t2, type = "interval2") ~ treated + node4
by_arm <- list(cured = ~treated)
fits <- list(
  genf = flexsurvreg(right, data = colon, dist = "genf", control = control),
  genf_intervals = flexsurvreg(intervals, data = colon, dist = "genf", weights = w, control = control),
  cure = flexsurvreg(right, data = colon, dist = cure, anc = by_arm, control = control),
  cure_intervals = flexsurvreg(intervals, data = colon, dist = cure, anc = by_arm, control = control),
  excess = flexsurvreg(right, data = colon, dist = "weibull", bhazard = rate, control = control),
  # The default method stops 0.03 short of this fit's highest log-likelihood.
  excess_gompertz = flexsurvreg(delayed, data = colon, dist = "gompertz", bhazard = rate, control = control, method = "Nelder-Mead"),
  excess_spline = flexsurvspline(right, data = colon, k = 1, bhazard = rate, control = control),
  excess_intervals = flexsurvreg(intervals, data = colon, dist = "lnorm", bhazard = chance, control = control),
  excess_cure = flexsurvreg(right, data = colon, dist = cure, anc = by_arm, bhazard = rate, weights = w, control = control)
)
describe <- function(fit) {
  curves <- summary(fit, new, t = c(1, 5, 20), ci = FALSE, tidy = TRUE)
  rows <- fit$res.t[c("treated", "node4"), ]
  list(loglik = fit$loglik, coef = unname(rows[, "est"]), se = unname(rows[, "se"]), survival = curves$est)
}
lung <- read("lung")
model <- Surv(time, status) ~ age + ph.ecog
weibull <- flexsurvreg(Surv(time, status) ~ 1, data = lung, dist = "weibull", control = control)
write_json(
  list(
    fits = lapply(fits, describe),
    weibull = unname(weibull$res[, c("est", "se", "L95%", "U95%")]),
    bic = list(
      survreg = BIC(survreg(model, lung)),
      coxph = BIC(coxph(model, lung)),
      tt = BIC(coxph(Surv(time, status) ~ tt(age), lung, tt = function(x, t, ...) x * log(t))),
      causes = BIC(coxph(Surv(etime, factor(cause)) ~ age, read("mgus2"), id = seq_len(1384))),
      clogit = BIC(clogit(status == 2 ~ age + strata(sex), lung, method = "efron"))
    )
  ),
  "reference.json", digits = 10, auto_unbox = TRUE, pretty = TRUE
)
