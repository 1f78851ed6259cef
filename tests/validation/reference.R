# Writes reference.json, from riskRegression and rms. Run from the project's root.
suppressMessages({ library(survival); library(prodlim); library(riskRegression); library(rms); library(jsonlite) })
read <- function(name) read.csv(file.path("datasets", paste0(name, ".csv")))

# The times are untied, since riskRegression's errors are for continuous ones.
gbsg <- transform(read("gbsg"), time = rfstime + seq_along(rfstime) / 1e4, event = status, risk = nodes / (nodes + 5))
mgus <- transform(read("mgus2"), time = etime + seq_along(etime) / 1e4, risk = (age / 100)^3)
mgus$event <- match(mgus$cause, c("censor", "death", "pcm")) - 1

scores <- function(data, times, censoring) {
  d <- get(data)
  risk <- list(m = matrix(d$risk, nrow(d), length(times)))
  found <- Score(risk, as.formula(paste("Hist(time, event)", censoring)), d, times = times, cause = 1, summary = "ipa",
                 verbose = -1)
  brier <- found$Brier$score[found$Brier$score$model == "m", ]
  list(data = data, times = times, censoring = censoring, auc = found$AUC$score$AUC, auc_se = found$AUC$score$se,
       brier = brier$Brier, brier_se = brier$se, ipa = brier$IPA)
}

roc <- function() {
  found <- Score(list(m = gbsg$risk), Hist(time, event) ~ 1, gbsg, times = 1500, metrics = "auc",
                 cutpoints = c(0.3, 0.52), verbose = -1)$AUC$cutpoints
  list(sensitivity = found$TPR, specificity = 1 - found$FPR, ppv = found$PPV, npv = found$NPV)
}

# Austin, Harrell and van Klaveren's curve, on follow-up that ends at the horizon.
smooth <- function(horizon = 1500) {
  d <- transform(gbsg, x = log(-log(1 - risk)), event = event * (time <= horizon), time = pmin(time, horizon))
  knots <- quantile(d$x, c(0.1, 0.5, 0.9))
  fit <- coxph(Surv(time, event) ~ rcs(x, knots), d, x = TRUE)
  gap <- abs(1 - c(summary(survfit(fit, d), times = horizon)$surv) - d$risk)
  line <- coxph(Surv(time, event) ~ x, d)
  list(ici = mean(gap), e50 = median(gap), e90 = unname(quantile(gap, 0.9)), emax = max(gap),
       slope = unname(coef(line)), slope_se = sqrt(c(vcov(line))))
}

optimism <- function() {
  set.seed(1)
  fit <- cph(Surv(time, event) ~ age + meno + size + grade + nodes + pgr + er + hormon, gbsg[1:250, ], x = TRUE, y = TRUE)
  found <- rms::validate(fit, B = 4000)
  list(concordance = unname(found["Dxy", c(1, 5)] / 2 + 0.5), slope = unname(found["Slope", c(1, 5)]))
}

points <- function() {
  gbsg_ranges <<- datadist(gbsg)
  options(datadist = "gbsg_ranges")
  fit <- cph(Surv(time, event) ~ rcs(age, c(40, 50, 65)) + log(nodes) + hormon, gbsg, surv = TRUE)
  found <- nomogram(fit, age = seq(25, 80, 5), nodes = c(1, 2, 5, 10, 50), hormon = 0:1,
                    fun = function(lp) Survival(fit)(1500, lp), fun.at = c(0.2, 0.5, 0.7), funlabel = "survival")
  list(age = found$age$points, nodes = found$nodes$points, hormon = found$hormon$points, totals = found$survival$x)
}

cases <- list(scores("gbsg", c(700, 1800), "~ 1"), scores("gbsg", c(700, 1800), "~ age + hormon"),
              scores("mgus", c(60, 180), "~ 1"), scores("mgus", c(60, 180), "~ age + sex"))
write_json(list(versions = sapply(c("riskRegression", "rms"), function(name) format(packageVersion(name))),
                scores = cases, roc = roc(), smooth = smooth(), optimism = optimism(), nomogram = points()),
           "tests/validation/reference.json", auto_unbox = TRUE, digits = I(10))
