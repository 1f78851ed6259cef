# Makes reference.json, from the repository's root: Rscript tests/random_effects/reference.R
library(survival)

numbers <- function(x) paste0("[", paste(format(unname(x), digits = 11, trim = TRUE), collapse = ", "), "]")
texts <- function(x) paste0("[", paste(sprintf('"%s"', x), collapse = ", "), "]")

# `tolerance` is wider where R searches for the variance, since it stops early.
case <- function(data, formula, tolerance = 2e-5, ties = "efron") {
  d <- read.csv(file.path("datasets", paste0(data, ".csv")))
  control <- coxph.control(eps = 1e-11, toler.chol = 1e-13, iter.max = 200, outer.max = 50)
  fit <- coxph(as.formula(formula), d, ties = ties, control = control)
  history <- fit$history[[grep("frailty", names(fit$history))]]
  fields <- c(
    data = sprintf('"%s"', data), formula = sprintf('"%s"', formula), ties = sprintf('"%s"', ties),
    tolerance = tolerance, names = texts(names(coef(fit))), coef = numbers(coef(fit)),
    se = numbers(if (length(coef(fit))) sqrt(diag(fit$var))), loglik = numbers(fit$loglik),
    theta = numbers(history$theta), df = numbers(fit$df[fit$pterms > 0]), integrated = numbers(history$c.loglik),
    effects = numbers(head(fit$frail)), variances = numbers(head(fit$fvar)), martingale = numbers(head(fit$residuals))
  )
  paste0("{", paste(sprintf('"%s": %s', names(fields), gsub("NULL", "", fields)), collapse = ", "), "}")
}

y <- "Surv(time, status) ~ "
cases <- c(
  case("kidney", paste0(y, "age + sex + frailty(id, theta = 0.5)")),
  case("kidney", paste0(y, "age + sex + frailty(id, theta = 1)"), ties = "breslow"),
  case("kidney", paste0(y, "age + disease + strata(sex) + frailty.gaussian(id, theta = 0.5)")),
  case("kidney", paste0(y, "age + frailty(disease, theta = 0.3) + sex")),
  case("kidney", paste0(y, "age + frailty.gaussian(id, theta = 0.3, sparse = FALSE)")),
  case("kidney", paste0(y, "frailty.gamma(id, theta = 0.4)")),
  case("lung", paste0(y, "sex + offset(age / 50) + frailty(inst, dist = 'gauss', theta = 0.1)")),
  case("heart", "Surv(start, stop, event) ~ age + transplant + frailty(id, theta = 0.5)"),
  case("heart", "Surv(start, stop, event) ~ age + strata(surgery) + frailty.gaussian(id, theta = 1)", ties = "breslow"),
  case("kidney", paste0(y, "age + sex + frailty(id, eps = 1e-10)"), 1e-3),
  case("kidney", paste0(y, "age + sex + frailty.gaussian(id)"), 2e-3),
  case("veteran", paste0(y, "karno + frailty(celltype, eps = 1e-10)"), 1e-3),
  case("veteran", paste0(y, "karno + frailty.gaussian(celltype)"), 2e-3),
  case("lung", paste0(y, "age + frailty(inst, df = 4)"), 3e-2)
)
writeLines(c("[", paste(cases, collapse = ",\n"), "]"), "tests/random_effects/reference.json")
