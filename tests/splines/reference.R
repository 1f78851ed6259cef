# Makes reference.csv, from the repository's root: Rscript tests/splines/reference.R
library(survival)
if (!exists("rcspline.eval")) library(Hmisc)

lung <- read.csv("datasets/lung.csv")
rows <- list()
keep <- function(fitter, terms, what, values) {
  names <- if (is.null(names(values))) "" else names(values)
  rows[[length(rows) + 1]] <<- data.frame(fitter, terms, what, name = names, value = signif(unname(c(values)), 9))
}
new <- data.frame(age = c(30, 61.5, 90), wt.loss = c(-30, 3, 80), sex = 1, ph.ecog = 1, meal.cal = 900)

# A small eps makes R's search run to its end.
for (case in list(
  c("coxph", "ph.ecog + pspline(age, 3, eps = 1e-06)"),
  c("coxph", "pspline(age, theta = 0.8) + pspline(wt.loss, df = 2.5, nterm = 8, eps = 1e-06) + sex"),
  c("coxph", "pspline(age, theta = 0.5, nterm = 6, degree = 2, Boundary.knots = c(45, 75))"),
  c("coxph", "pspline(age, 2, theta = 0.3, combine = c(0, 1, 1, 2, 3, 4, 4))"),
  c("coxph", "pspline(age, 2, penalty = FALSE)"),
  c("coxph", "sex + ridge(age, log(meal.cal), theta = 30)"),
  c("coxph", "ridge(age, sex, ph.ecog, eps = 1e-06)"),
  c("coxph", "ridge(age, sex, theta = 20, scale = FALSE)"),
  c("coxph", "nsk(age, df = 4)"),
  c("coxph", "nsk(age, knots = c(41, 60)) + nsk(wt.loss, 2, b = 0)"),
  c("coxph", "nsk(age, knots = c(50, 60, 70), Boundary.knots = NULL)"),
  c("survreg", "pspline(age, df = 2, eps = 1e-06)"),
  c("survreg", "sex + ridge(age, ph.ecog, theta = 10)"),
  c("survreg", "nsk(age, 3, intercept = TRUE) - 1")
)) {
  fit <- do.call(case[1], list(as.formula(paste("Surv(time, status) ~", case[2])), lung, outer.max = 100))
  keep(case[1], case[2], "coef", coef(fit))
  keep(case[1], case[2], "se", sqrt(diag(fit$var)))
  keep(case[1], case[2], "loglik", fit$loglik[2])
  if (!is.null(fit$pterms)) keep(case[1], case[2], "df", fit$df[seq_along(fit$pterms)][fit$pterms > 0])
  if (case[1] == "coxph" && !grepl("combine|nsk", case[2])) {
    curves <- summary(survfit(fit, new), times = 300)
    keep(case[1], case[2], "survival", c(curves$surv))
    keep(case[1], case[2], "survival_se", c(curves$std.err))
    keep(case[1], case[2], "martingale", unname(residuals(fit)[1:4]))
  }
}

terms <- "sex + pspline(wt.loss, theta = 0.7)"
table <- summary(coxph(as.formula(paste("Surv(time, status) ~", terms)), lung))$coefficients
keep("tests", terms, "linear", unname(table[2, c("coef", "se(coef)", "Chisq", "p")]))
keep("tests", terms, "nonlinear", unname(table[3, c("Chisq", "DF", "p")]))
keep("aic", "pspline(wt.loss, df = 0)", "aic", AIC(coxph(Surv(time, status) ~ pspline(wt.loss, df = 0), lung)))

for (x in c("age", "meal.cal", "pmax(wt.loss, 0)", "ifelse(inst < 6, age, NA)")) {
  for (k in c(3, 4, 5, 7)) {
    columns <- rcspline.eval(eval(parse(text = x), lung), nk = k, inclx = TRUE)
    keep("rcs", sprintf("rcs(%s, %d)", x, k), "sums", unname(colSums(columns, na.rm = TRUE)))
  }
}
write.csv(do.call(rbind, rows), "tests/splines/reference.csv", row.names = FALSE)
