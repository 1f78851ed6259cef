# Writes reference.json: run it in this folder, with survival 3.8.
library(survival)
load_data <- function(name) {
  d <- read.csv(sprintf("../../datasets/%s.csv", name))
  d$w <- (1 + seq_len(nrow(d)) %% 4) / 4
  d$k <- 1 + seq_len(nrow(d)) %% 3
  d
}
numbers <- function(x) sprintf("[%s]", paste(sprintf("%.10g", x), collapse = ", "))
record <- function(data, formula, options, want) {
  fields <- paste(sprintf('"%s": %s', names(want), vapply(want, numbers, "")), collapse = ", ")
  sprintf('{"data": "%s", "formula": "%s", "options": {%s}, "want": {%s}}', data, formula, options, fields)
}
fitted <- function(fitter, data, formula, arguments) {
  d <- load_data(data)
  eval(parse(text = sprintf("%s(%s, d, %s)", fitter, formula, arguments)))
}

additive <- function(data, formula, arguments = "", options = "") {
  fit <- fitted("aareg", data, formula, arguments)
  want <- list(events = length(fit$times), statistic = fit$test.statistic, var = fit$test.var,
               cumulative = colSums(fit$coefficient), nrisk = sum(fit$nrisk))
  want$var2 <- fit$test.var2
  if (fit$test != "variance") {
    want$tweight <- colSums(as.matrix(fit$tweight))
    want$table <- t(summary(fit)$table)
    want$chisq <- summary(fit)$chisq
    want$early <- t(summary(fit, maxtime = 200)$table)
  }
  if (!is.null(fit$dfbeta)) {
    want$robust_se <- sqrt(colSums(apply(fit$dfbeta, 1:2, sum)^2))
  }
  record(data, formula, options, want)
}
right <- "Surv(time, status) ~ age + sex + ph.ecog"
aalen <- c(
  additive("lung", right),
  additive("lung", "Surv(time, status) ~ age", 'test = "variance", dfbeta = TRUE', '"test": "variance", "dfbeta": true'),
  additive("lung", right, 'test = "nrisk", dfbeta = TRUE', '"test": "nrisk", "dfbeta": true'),
  additive("lung", right, "weights = w, dfbeta = TRUE", '"weights": "w", "dfbeta": true'),
  additive("lung", right, "weights = k, nmin = 30", '"weights": "k", "nmin": 30'),
  additive("lung", right, "nmin = 1, taper = 1:4, dfbeta = TRUE", '"nmin": 1, "taper": [1, 2, 3, 4], "dfbeta": true'),
  additive("lung", "Surv(time, status) ~ age", "taper = 1:3", '"taper": [1, 2, 3]'),
  additive("veteran", "Surv(time, status) ~ karno + celltype", "nmin = 1", '"nmin": 1'),
  additive("veteran", "Surv(time, status) ~ karno + celltype", "nmin = 1, taper = 1:3", '"nmin": 1, "taper": [1, 2, 3]'),
  additive("heart", "Surv(start, stop, event) ~ age + year")
)

varying <- function(data, formula, arguments, options) {
  fit <- fitted("coxph", data, formula, arguments)
  want <- list(coef = coef(fit), var = fit$var, loglik = fit$loglik, score = fit$score)
  want$robust_score <- fit$rscore
  want$concordance <- fit$concordance[c("concordance", "std")]
  record(data, formula, options, want)
}
cox <- c(
  varying("lung", "Surv(time, status) ~ tt(age) + sex", "", ""),
  varying("veteran", "Surv(time, status) ~ karno + tt(karno) + celltype", "tt = function(x, t, ...) x * log(t + 20)",
          '"tt": "x * log(t + 20)"'),
  varying("lung", "Surv(time, status) ~ tt(age) + ph.ecog + tt(ph.ecog) + strata(sex) + offset(w)",
          'tt = list(function(x, t, ...) (x + t / 365)^2, function(x, t, ...) x * (t > 200)), weights = k, ties = "breslow"',
          '"tt": ["(x + t / 365)^2", "x * (t > 200)"], "weights": "k", "ties": "breslow"'),
  varying("lung", "Surv(time, status) ~ sex + tt(sex) + cluster(inst)", "tt = function(x, t, ...) x * t, weights = w",
          '"tt": "x * t", "weights": "w"'),
  varying("heart", "Surv(start, stop, event) ~ age + tt(age) + transplant + strata(surgery)",
          "tt = function(x, t, ...) cbind(x * log(t), x * sqrt(t))", '"tt": "x * cbind(log(t), sqrt(t))"')
)
listed <- function(cases) paste(cases, collapse = ",\n")
writeLines(sprintf('{"aareg": [\n%s\n], "tt": [\n%s\n]}', listed(aalen), listed(cox)), "reference.json")
