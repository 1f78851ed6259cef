# Makes reference.json, from the repository's root: Rscript tests/effects/reference.R
suppressMessages({library(survival); library(rms); library(mice); library(jsonlite)})

veteran <- read.csv("datasets/veteran.csv", stringsAsFactors = TRUE)
a <- list(trt = 2, karno = c(25, 50, 85), celltype = "large")
b <- list(trt = 1, karno = 60, celltype = "adeno")
terms <- Surv(time, status) ~ trt * rcs(karno, 4) + celltype
keep <- function(found) list(estimate = unname(found$Contrast), se = unname(found$SE), p = unname(found$Pvalue))
cox <- cph(terms, veteran, x = TRUE, y = TRUE, eps = 1e-10)
contrasts <- list(
  cox = keep(rms::contrast(cox, a, b)),
  robust = keep(rms::contrast(robcov(cox), a, b)),
  lognormal = keep(rms::contrast(psm(terms, veteran, dist = "lognormal"), a, b))
)

# The k-th "imputation" disturbs two variables in a way that Python can repeat.
row <- seq_len(nrow(veteran))
imputed <- lapply(1:6, function(k) transform(veteran, age = age + 9 * sin(k * row), karno = karno + 12 * cos(k * row)))
pooled <- function(fitter) {
  full <- as.mira(lapply(imputed, function(d) fitter(Surv(time, status) ~ celltype + age + karno, d)))
  table <- pool(full)$pooled
  limits <- summary(pool(full), conf.int = TRUE)
  list(
    coef = table$estimate, se = sqrt(table$t), df = table$df, riv = table$riv, fmi = table$fmi,
    p = limits$p.value, lower = limits[["2.5 %"]]
  )
}
fits <- lapply(imputed, function(d) coxph(Surv(time, status) ~ celltype + age + karno, d))
without <- function(smaller) {
  nulls <- lapply(imputed, function(d) coxph(smaller, d))
  as.list(unname(D1(as.mira(fits), as.mira(nulls))$result[1, 1:4]))
}
pooling <- list(
  coxph = pooled(coxph), survreg = pooled(survreg),
  celltype = without(Surv(time, status) ~ age + karno), numbers = without(Surv(time, status) ~ celltype)
)
write_json(list(contrasts = contrasts, pooling = pooling), "tests/effects/reference.json", digits = 10, auto_unbox = TRUE)
