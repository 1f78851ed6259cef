# Writes reference.json: what R's MTLR package gives at a tight tolerance. Run from the project's root.
suppressMessages({ library(survival); library(MTLR); library(jsonlite) })

case <- function(data, formula, ...) {
  d <- read.csv(file.path("datasets", paste0(data, ".csv")))
  fit <- mtlr(as.formula(formula), d, ..., threshold = 1e-14, maxit = 50000)
  list(data = data, formula = formula, options = list(...), names = colnames(fit$weight_matrix),
       time_points = I(fit$time_points), weights = unname(fit$weight_matrix), x = unname(fit$x[1:3, , drop = FALSE]),
       y = unname(fit$y[, 1:20]), curves = unname(as.matrix(predict(fit)[-1, 2:5])))
}

lung <- read.csv("datasets/lung.csv")
set.seed(1)
grids <- lapply(1:40, function(i) {
  time <- sample(60, sample(5:70, 1), replace = TRUE)
  nintervals <- sample(2:12, 1)
  fit <- mtlr(Surv(time) ~ x, data.frame(time, x = seq_along(time)), nintervals = nintervals, maxit = 0)
  list(time = time, nintervals = nintervals, bins = colSums(fit$y == 0))
})
write_json(list(
  versions = paste("MTLR", packageVersion("MTLR"), "on", R.version.string),
  fits = list(
    case("leukemia", "Surv(time, status) ~ ."),
    case("lung", "Surv(time, status) ~ ."),
    case("lung", "Surv(time, status == 2) ~ log(age) + factor(sex) * ph.karno", time_points = c(100, 200, 365), C1 = 0.05),
    case("veteran", "Surv(time, status, type = 'left') ~ karno + celltype", nintervals = 5),
    case("veteran", "Surv(time, status) ~ trt + celltype", normalize = FALSE, C1 = 0.1, nintervals = 6),
    case("veteran", "Surv(time, status) ~ karno + age + trt", C1 = 0.01, nintervals = 5, lower = -0.3, upper = 0.1),
    case("kidney", "Surv(time, status) ~ age + sex + disease", C1 = 0.2),
    case("visits", "Surv(t1, t2, type = 'interval2') ~ .", nintervals = 5, C1 = 0.3)
  ),
  grids = grids,
  folds = lapply(create_folds(lung$time, lung$status, 7, "fullstrat"), function(rows) rows - 1)
), "tests/mtlr/reference.json", auto_unbox = TRUE, digits = I(10))
