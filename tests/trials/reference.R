# Writes reference.json. From the repository's root: Rscript tests/trials/reference.R
library(survival)
library(mvtnorm)
read <- function(name) read.csv(file.path("datasets", paste0(name, ".csv")), check.names = FALSE)
lung <- read("lung")
veteran <- read("veteran")
colon <- subset(read("colon"), etype == 2)
two <- subset(colon, rx != "Lev")
two$treated <- as.numeric(two$rx == "Lev+5FU")

# R's survival has no gamma, so these statistics are put together from its score residuals, with a weight for each time.
weighted <- function(d, formula, weigh) {
  detail <- coxph.detail(coxph(formula, d, ties = "breslow", init = 0, iter.max = 0, model = TRUE))
  n <- detail$nrisk
  k <- detail$nevent
  stratum <- if (is.null(detail$strata)) 1 + 0 * n else rep(seq_along(detail$strata), detail$strata)
  before <- ave(1 - k / n, stratum, FUN = function(x) c(1, head(cumprod(x), -1)))
  w <- weigh(before, n)
  covariance <- crossprod(w * c(detail$imat) * (n - k) / pmax(n - 1, 1), w)
  list(z = c(crossprod(w, detail$score)) / sqrt(diag(covariance)), correlation = cov2cor(covariance))
}
four <- function(s, n) cbind(1, 1 - s, s, s * (1 - s))
combo <- function(d, formula) {
  found <- weighted(d, formula, four)
  inside <- function(lower, upper) {
    c(pmvnorm(rep(lower, 4), rep(upper, 4), corr = found$correlation, algorithm = GenzBretz(2e7, 1e-8)))
  }
  largest <- max(abs(found$z))
  c(found, p = 1 - inside(-largest, largest), less = 1 - inside(min(found$z), Inf))
}
set.seed(1)

pairs <- apply(combn(sort(unique(veteran$celltype)), 2), 2, function(pair) {
  survdiff(Surv(time, status) ~ celltype + strata(trt), veteran, celltype %in% pair, rho = 1)$pvalue
})
methods <- c("holm", "hochberg", "hommel", "bonferroni", "BH", "BY", "none")

ecog <- survdiff(Surv(time, status) ~ ph.ecog + strata(sex), lung)
doses <- c(0, 1, 2, 5)

lung$expected <- exp(-lung$time / 500)
one_sample <- sapply(c(0, 1), function(rho) survdiff(Surv(time, status) ~ offset(expected), lung, rho = rho)$chisq)

veteran$w <- 0.5 + veteran$age / 70
veteran$pair <- seq_len(nrow(veteran)) %% 40
robust <- coxph(Surv(time, status) ~ celltype + strata(trt), veteran, weights = w, cluster = pair, ties = "breslow")

at <- summary(survfit(Surv(time, status) ~ treated, two), times = 1826)
reverse <- function(formula) quantile(survfit(formula, two), c(0.25, 0.5, 0.75))

by_extent <- sapply(1:4, function(k) {
  summary(coxph(Surv(time, status) ~ treated + age + strata(node4), two, subset = extent == k))$conf.int[1, -2]
})
main <- coxph(Surv(time, status) ~ treated + age + strata(node4) + factor(extent), two)

jsonlite::write_json(list(
  maxcombo = combo(two, Surv(time, status) ~ treated),
  stratified_maxcombo = combo(veteran, Surv(time, status) ~ trt + strata(celltype)),
  by_number_at_risk = weighted(veteran, Surv(time, status) ~ trt + strata(celltype), function(s, n) cbind(sqrt(n), n))$z^2,
  pairwise = sapply(methods, p.adjust, p = pairs, simplify = FALSE),
  trend = sum(doses * rowSums(ecog$obs - ecog$exp)) / sqrt(c(doses %*% ecog$var %*% doses)),
  one_sample = one_sample,
  robust = c(robust$rscore),
  landmark = c(diff(at$surv), sqrt(sum(at$std.err^2))),
  follow_up = lapply(1:3, function(j) {
    c(t(reverse(Surv(time, 1 - status) ~ treated)[[j]]), reverse(Surv(time, 1 - status) ~ 1)[[j]])
  }),
  subgroups = list(ratios = t(by_extent), p = anova(main, update(main, ~ . + treated:factor(extent)))[2, 4])
), "tests/trials/reference.json", digits = 12, auto_unbox = TRUE)
