# Writes reference.json. Run from the repository's root: Rscript tests/competing/reference.R
library(survival); library(cmprsk); library(jsonlite)

set.seed(1)
n <- 160
d <- data.frame(x = round(rnorm(n), 2), z = rbinom(n, 1, 0.5), g = sample(c("a", "b", "c"), n, TRUE),
                s = sample(c("p", "q"), n, TRUE), w = round(runif(n, 0.5, 2), 2), k = sample(3, n, TRUE),
                family = sample(50, n, TRUE), id = 1:n)
latent <- cbind(rexp(n, 0.05 + 0.1 * d$z), rexp(n, 0.1 * exp(0.6 * d$x)), rexp(n, 0.08 * exp(-d$z)), rexp(n, 0.04))
d$code <- apply(latent, 1, which.min) - 1
d$exact <- round(apply(latent, 1, min), 6)
d$time <- ceiling(d$exact)
d$entry <- pmax(d$time - sample(8, n, TRUE), 0)
rows <- d
d$cause <- factor(d$code)
times <- c(0.5, 1, 2.5, 4, 7, 10)
new <- data.frame(x = c(-1, 0.5), z = c(0, 1), g = c("a", "c"))

states <- function(formula, weights = NULL, ...) {
  d$weight <- if (is.null(weights)) 1 else as.numeric(d[[weights]])
  fit <- eval(bquote(survfit(.(as.formula(formula)), d, weights = weight, id = id, ..(list(...))), splice = TRUE))
  at <- summary(fit, times = times[times > fit$t0])
  list(formula = formula, options = c(lapply(list(...), function(v) if (is.name(v)) deparse(v) else v),
       weights = weights, id = "id"), pstate = c(at$pstate),
       std_err = c(at$std.err), lower = c(at$lower), upper = c(at$upper), n_event = c(at$n.event[, -1]),
       all = c(fit$pstate), all_std_err = c(fit$std.err), rmean = unname(summary(fit)$table[, 3]),
       table_at_5 = unname(summary(fit, rmean = 5)$table[, 3:4]))
}

gray <- function(time, strata, rho) {
  tests <- cuminc(d[[time]], d$code, d$g, if (strata) d$s else rep(1, n), rho = rho)$Tests
  list(formula = paste0("Surv(", time, ", cause) ~ g", if (strata) " + strata(s)"), rho = rho, tests = unname(tests))
}

cox <- function(formula, weights = NULL, ...) {
  d$weight <- if (is.null(weights)) 1 else as.numeric(d[[weights]])
  fit <- eval(bquote(coxph(.(as.formula(formula)), d, weights = weight, id = id, ..(list(...))), splice = TRUE))
  curves <- summary(survfit(fit, new), times = times)
  list(formula = formula, options = c(list(...), weights = weights), names = names(coef(fit)), coef = unname(coef(fit)),
       vcov = fit$var, loglik = fit$loglik, score = fit$score, pstate = curves$pstate)
}

fine_gray <- function(time, cause, cengroup = NULL) {
  x <- model.matrix(~ x + z + g, d)[, -1]
  fit <- crr(d[[time]], d$code, x, failcode = cause, cengroup = if (is.null(cengroup)) rep(1, n) else d[[cengroup]],
             gtol = 1e-12, maxiter = 50)
  list(formula = paste0("Surv(", time, ", cause) ~ x + z + g"), options = c(list(cause = cause), cengroup = cengroup),
       coef = unname(fit$coef), vcov = fit$var, loglik = c(fit$loglik.null, fit$loglik), residuals = fit$res,
       incidence = unclass(predict(fit, rbind(c(-1, 0, 0, 0), c(0.5, 1, 0, 1)))))
}

write_json(list(
  rows = as.list(rows), times = times, new = as.list(new),
  states = list(
    states("Surv(time, cause) ~ 1"), states("Surv(exact, cause) ~ g", conf.type = "log-log"),
    states("Surv(time, cause) ~ s", "w", conf.type = "plain", conf.int = 0.9), states("Surv(time, cause) ~ 1", "k"),
    states("Surv(entry, time, cause) ~ s", "w", conf.type = "logit"),
    states("Surv(entry, time, cause) ~ 1", cluster = quote(family)), states("Surv(time, cause) ~ 1", start.time = 1.5)),
  gray = list(gray("time", FALSE, 0), gray("exact", FALSE, 0), gray("time", TRUE, 1), gray("exact", TRUE, -0.5)),
  cox = list(
    cox("Surv(time, cause) ~ x + g"), cox("Surv(exact, cause) ~ x * z"), cox("Surv(time, cause) ~ x + z", ties = "efron"),
    cox("Surv(entry, time, cause) ~ x + z", "w"), cox("Surv(time, cause) ~ x + strata(s)", "k"),
    cox("Surv(time, cause) ~ x + z + cluster(family)"), cox("Surv(time, cause) ~ x", robust = FALSE)),
  fine_gray = list(fine_gray("time", 1), fine_gray("exact", 2), fine_gray("time", 3), fine_gray("time", 1, "z"),
                   fine_gray("exact", 2, "g"))
), "tests/competing/reference.json", digits = 11, auto_unbox = TRUE, na = "null")
