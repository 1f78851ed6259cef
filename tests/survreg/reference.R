# Makes reference.json. Run it from this folder: Rscript reference.R
suppressMessages({library(survival); library(flexsurv); library(jsonlite)})
read <- function(name) {
  d <- read.csv(file.path("../../datasets", paste0(name, ".csv")))
  d$w <- 0.5 + (seq_len(nrow(d)) %% 4) / 2
  d$group <- (seq_len(nrow(d)) - 1) %/% 3
  d
}
sets <- sapply(c("lung", "veteran", "visits", "tobin", "heart"), read, simplify = FALSE)
sets$visits$t1[sets$visits$t1 == 0] <- NA
first <- function(x) unname(if (is.matrix(x)) x[1:8, , drop = FALSE] else x[1:8])
both <- function(x) list(fit = first(x$fit), se = first(x$se.fit))

classic <- function(data, formula, ...) {
  options <- list(...)
  given <- options
  if (!is.null(given$weights)) given$weights <- sets[[data]]$w
  control <- survreg.control(maxiter = 200, rel.tolerance = 1e-13)
  fit <- do.call(survreg, c(list(as.formula(formula), sets[[data]], control = control, model = TRUE), given))
  kinds <- c("response", "deviance", "working", "dfbeta", "dfbetas", "ldcase", "ldresp", "ldshape", "matrix")
  predictions <- list(
    response = both(predict(fit, se.fit = TRUE)), lp = both(predict(fit, type = "lp", se.fit = TRUE)),
    quantile = both(predict(fit, type = "quantile", se.fit = TRUE)),
    uquantile = both(predict(fit, type = "uquantile", se.fit = TRUE))
  )
  if (!grepl("strata|cluster|~ 1", formula)) {
    # R's own se.fit for terms is multiplied by the coefficient, so it is made here from R's covariance.
    x <- scale(model.matrix(fit), center = attr(terms(fit), "intercept") == 1, scale = FALSE)
    assign <- attr(model.matrix(fit), "assign")
    se <- sapply(seq_len(max(assign)), function(term) {
      own <- which(assign == term)
      sqrt(rowSums(x[, own, drop = FALSE] %*% vcov(fit)[own, own] * x[, own]))
    })
    predictions$terms <- both(list(fit = predict(fit, type = "terms"), se.fit = se))
  }
  list(
    data = data, formula = formula, options = options, names = I(rownames(vcov(fit))), coef = I(unname(coef(fit))),
    scale = unname(fit$scale), vcov = unname(vcov(fit)), loglik = fit$loglik, df = fit$df, null_df = fit$idf,
    residuals = sapply(kinds, function(kind) first(suppressWarnings(residuals(fit, kind))), simplify = FALSE), predictions = predictions
  )
}
families <- c("weibull", "exponential", "rayleigh", "lognormal", "loglogistic", "gaussian", "logistic", "extreme", "t")
interval <- "Surv(t1, t2, type = 'interval2') ~ x + arm"
survreg_cases <- c(
  lapply(families, function(dist) classic("lung", "Surv(time, status) ~ age + sex + ph.ecog", dist = dist)),
  lapply(c("weibull", "lognormal", "loglogistic", "t"), function(dist) classic("visits", interval, dist = dist)),
  list(
    classic("tobin", "Surv(durable, durable > 0, type = 'left') ~ age + quant", dist = "gaussian"),
    classic("veteran", "Surv(time, status) ~ karno + strata(celltype)", dist = "weibull"),
    classic("veteran", "Surv(time, status) ~ karno + celltype - 1", dist = "lognormal"),
    classic("veteran", "Surv(time, status) ~ karno * celltype", dist = "weibull", weights = "w"),
    classic("veteran", "Surv(time, status) ~ karno + age", dist = "weibull", weights = "w", robust = TRUE),
    classic("veteran", "Surv(time, status) ~ karno + cluster(group)", dist = "loglogistic", weights = "w"),
    classic("veteran", "Surv(time, status) ~ karno + age", dist = "weibull", scale = 0.8),
    classic("veteran", "Surv(time, status) ~ karno + age", dist = "t", parms = 7),
    classic("veteran", "Surv(time, status) ~ karno + offset(log(age))", dist = "weibull"),
    classic("veteran", "Surv(time, status) ~ 1", dist = "weibull")
  )
)

flexible <- function(data, formula, dist, times, anc = NULL, ...) {
  given <- list(
    formula = as.formula(formula), data = sets[[data]], anc = if (length(anc)) lapply(anc, as.formula),
    control = list(reltol = 1e-15, maxit = 5000), ...
  )
  if (!is.null(given$weights)) given$weights <- sets[[data]]$w
  run <- function(given) {
    suppressWarnings(if (dist == "spline") do.call(flexsurvspline, given) else do.call(flexsurvreg, c(given, dist = dist)))
  }
  given$control$ndeps <- rep(1e-5, run(given)$npars)  # its default differences leave it short of the optimum
  fit <- run(given)
  at <- function(...) sapply(summary(fit, sets[[data]][1:3, ], ci = FALSE, ...), function(table) table$est)
  list(
    data = data, formula = formula, options = c(list(dist = dist, ...), if (length(anc)) list(anc = anc)),
    loglik = fit$loglik, coef = as.list(coef(fit)), se = as.list(sqrt(diag(vcov(fit)))), knots = I(unname(c(numeric(), fit$knots))),
    times = times, survival = unname(at(t = times)), hazard = unname(at(t = times, type = "hazard")),
    median = unname(at(type = "median")), rmst = unname(at(t = times[2], type = "rmst"))
  )
}
right <- "Surv(time, status) ~ I(karno / 10) + trt"
flexsurv_cases <- c(
  lapply(c("gamma", "gengamma"), function(dist) flexible("veteran", right, dist, c(20, 200))),
  lapply(c("gamma", "gengamma", "gompertz"), function(dist) flexible("visits", interval, dist, c(3, 15))),
  lapply(c("weibull", "lognormal", "gengamma"), function(dist) flexible("heart", "Surv(start, stop, event) ~ surgery + transplant", dist, c(30, 300))),
  lapply(c("hazard", "odds", "normal"), function(scale) flexible("veteran", right, "spline", c(20, 200), k = 2, scale = scale)),
  list(
    flexible("visits", interval, "spline", c(3, 15), k = 2),
    flexible("veteran", right, "gamma", c(20, 200), weights = "w"),
    flexible("veteran", right, "weibull", c(20, 200), anc = list(shape = "~ trt + I(prior > 0)")),
    flexible("veteran", right, "gengamma", c(20, 200), anc = list(sigma = "~ trt", Q = "~ trt")),
    flexible("veteran", right, "spline", c(20, 200), anc = list(gamma1 = "~ trt"), k = 1)
  )
)

sequence <- anova(survreg(Surv(time, status) ~ karno + celltype + age, sets$veteran))
reference <- list(survreg = survreg_cases, flexsurv = flexsurv_cases, anova = sequence[["-2*LL"]])
write_json(reference, "reference.json", digits = I(11), auto_unbox = TRUE, na = "null")
