# Makes reference.json, from the repository's root: Rscript tests/cox/reference.R
library(survival)
library(jsonlite)

load <- function(name) {
  d <- read.csv(file.path("datasets", paste0(name, ".csv")))
  d$w <- 1 + seq_len(nrow(d)) %% 3 / 2
  d$k <- 1 + seq_len(nrow(d)) %% 3
  d
}
times <- c(30, 100, 300)
some <- function(x) unname(head(as.matrix(x), 6))

case <- function(data, formula, ties = "efron", weights = NULL, init = NULL, maxit = 50, ridge = NULL, as = formula) {
  d <- load(data)
  arguments <- list(as.formula(as), d, ties = ties, model = TRUE, x = TRUE,
                    control = coxph.control(eps = 1e-11, toler.chol = 1e-12, iter.max = maxit))
  if (!is.null(weights)) arguments$weights <- d[[weights]]
  arguments$init <- init
  fit <- do.call(coxph, arguments)
  if (!inherits(fit, "coxph")) {  # exact ties on start-stop data give a bare list
    want <- list(coef = unname(fit$coefficients), vcov = fit$var, loglik = fit$loglik[2])
    return(list(data = data, formula = formula, options = list(ties = ties), want = want))
  }
  new <- d[2:5, ]
  want <- list(loglik = tail(fit$loglik, 1), null_loglik = fit$loglik[1], martingale = some(resid(fit)),
               deviance = some(resid(fit, "deviance")), concordance = unname(fit$concordance[c("concordance", "std")]))
  by_stratum <- grepl(":strata", formula)  # R has no baseline for these
  for (centered in if (!by_stratum) c(TRUE, FALSE)) {
    base <- suppressWarnings(basehaz(fit, centered = centered))
    want[[paste0("basehaz_", centered)]] <- c(nrow(base), sum(base$time), sum(base$hazard))
  }
  if (length(coef(fit))) {
    want <- c(want, list(coef = unname(coef(fit)), vcov = unname(vcov(fit)), means = unname(fit$means),
                         linear_predictors = some(fit$linear.predictors), aic = AIC(fit)))
    for (reference in c("strata", "sample", "zero")) {
      want[[paste0("lp_", reference)]] <- some(as.data.frame(predict(fit, new, reference = reference, se.fit = TRUE)))
    }
    # What is left out below is listed in docs/differences-from-r.md.
    offset <- grepl("offset", formula)
    if (!offset) want$lp_rows <- some(predict(fit))
    want$risk <- some(as.data.frame(predict(fit, new, "risk", se.fit = TRUE)))
    if (!offset && !anyNA(coef(fit))) for (type in c("expected", if (is.null(ridge)) "survival")) {
      if (data == "heart") want[[paste0(type, "_fit")]] <- some(predict(fit, new, type))
      else want[[type]] <- some(as.data.frame(predict(fit, new, type, se.fit = TRUE)))
    }
    want$expected_rows <- some(predict(fit, type = "expected"))
    curves <- lapply(1:4, function(i) summary(survfit(fit, new[i, ]), times, extend = TRUE))
    for (part in c("surv", "std.err", "lower")) want[[part]] <- t(sapply(curves, `[[`, part))
    if (ties != "exact") for (type in c("score", "schoenfeld", "scaledsch", "dfbeta", "dfbetas")) {
      values <- as.matrix(resid(fit, type))
      want[[type]] <- if (grepl("sch", type)) unname(colSums(values^3)) else some(values)
    }
    if (is.null(ridge)) {
      for (transform in c("km", "rank", "identity", "log")) {
        want[[paste0("zph_", transform)]] <- unname(cox.zph(fit, transform)$table[, 1:2])
      }
      want$tests <- unname(c(fit$wald.test, fit$score, fit$rscore))
      want$terms <- some(do.call(cbind, predict(fit, new, "terms", se.fit = TRUE)))
      want$zph_columns <- unname(cox.zph(fit, terms = FALSE)$table[, 1])
      zph <- cox.zph(fit)
      want$zph_y <- unname(c(colSums(zph$y^3, na.rm = TRUE), zph$var, sum(zph$x)))
    } else want$df <- fit$df
  }
  options <- list(ties = ties, weights = weights, init = init, maxit = if (maxit == 0) 0, ridge = ridge)
  list(data = data, formula = formula, options = Filter(Negate(is.null), options), want = want)
}

lung <- "Surv(time, status) ~ age + sex + ph.ecog"
heart <- "Surv(start, stop, event) ~ age + year + surgery + transplant"
cases <- list(
  case("lung", lung), case("lung", lung, "breslow"), case("lung", lung, "exact"),
  case("lung", lung, weights = "w"), case("lung", lung, "breslow", weights = "k"),
  case("lung", lung, init = c(0.0123, -0.3, 0.2)), case("lung", lung, init = c(0.0123, -0.3, 0.2), maxit = 0),
  case("lung", "Surv(time, status) ~ age + ph.karno + strata(sex) + cluster(inst)", weights = "k"),
  case("lung", "Surv(time, status) ~ age + I(2 * age) + sex"),
  case("lung", "Surv(time, status) ~ sex + ph.karno + offset(0.02 * age)"),
  case("lung", "Surv(time, status) ~ ph.karno + offset(0.02 * age) + strata(sex)", weights = "k"),
  case("lung", "Surv(time, status) ~ ph.karno + age:strata(sex) + strata(sex)"),
  case("lung", "Surv(time, status) ~ 1"), case("lung", "Surv(time, status) ~ strata(sex)"),
  case("veteran", "Surv(time, status) ~ karno + celltype + trt"),
  case("veteran", "Surv(ceiling(time / 30), status) ~ karno + age + strata(celltype)", "exact"),
  case("veteran", "Surv(ceiling(time / 30), status) ~ karno + age", weights = "w"),
  case("veteran", "Surv(time, status) ~ karno + age + trt", ridge = 20,
       as = "Surv(time, status) ~ ridge(karno, age, trt, theta = 20)"),
  case("heart", heart), case("heart", heart, "exact"), case("heart", heart, "breslow", weights = "w"),
  case("heart", "Surv(start, stop, event) ~ age + transplant + strata(surgery) + cluster(id)")
)

d <- load("heart")
fit <- coxph(Surv(start, stop, event) ~ age + transplant + strata(surgery), d)
subject <- data.frame(start = c(0, 50, 200), stop = c(50, 150, 900), event = 0, age = 3, transplant = c(0, 1, 1),
                      surgery = c(0, 0, 1), id = 1)
path <- summary(survfit(fit, subject, id = id), c(30, 100, 300, 800), extend = TRUE)
collapsed <- sapply(c("martingale", "deviance"), function(type) resid(fit, type, collapse = d$id)[1:6])
sequential <- anova(coxph(Surv(time, status) ~ karno + celltype + trt, load("veteran")))
split <- survSplit(Surv(time, status) ~ age, load("lung")[1:4, ], cut = c(306, 400), episode = "episode")
other <- list(path = cbind(path$surv, path$std.err), collapsed = unname(collapsed),
              anova = unname(as.matrix(sequential)[-1, ]), split = as.list(split))

json <- function(x) toJSON(x, digits = I(10), auto_unbox = TRUE, na = "null")
writeLines(c(sprintf('{"survival": "%s", "other": %s, "cases": [', packageVersion("survival"), json(other)),
             paste(sapply(cases, json), collapse = ",\n"), "]}"), "tests/cox/reference.json")
