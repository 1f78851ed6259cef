# Writes reference.json from glmnet 5. Run it from the repository's root.
suppressMessages({library(glmnet); library(survival); library(jsonlite)})
v <- read.csv("datasets/veteran.csv"); h <- read.csv("datasets/heart.csv")
x <- as.matrix(v[c("trt", "karno", "diagtime", "age", "prior")]); y <- Surv(v$time, v$status)
w <- 0.5 + (seq_len(nrow(v)) %% 4); tight <- list(thresh = 1e-14, maxit = 1e7)
net <- function(x, y, ties = "breslow", ...) {
  fit <- glmnet(x, y, family = "cox", cox.ties = ties, control = tight, ...)
  rows <- unique(round(seq(min(2, length(fit$lambda)), length(fit$lambda), length.out = 4)))
  list(count = length(fit$lambda), rows = rows - 1, lambda = fit$lambda[rows], dev_ratio = fit$dev.ratio[rows],
       beta = unname(t(as.matrix(fit$beta))[rows, ]))
}
cv <- function(measure) {
  fit <- cv.glmnet(x, y, family = "cox", weights = if (measure == "deviance") w, foldid = seq_len(nrow(v)) %% 5 + 1,
                   lambda = c(0.4, 0.2, 0.1, 0.05, 0.01), type.measure = measure, cox.ties = "breslow", control = tight)
  list(mean = fit$cvm, se = fit$cvsd, min = fit$lambda.min, one_se = fit$lambda.1se)
}
write_json(list(
  lasso = net(x, y),
  efron = net(x, y, "efron", weights = w, alpha = 0.5),
  ridge = net(x, y, alpha = 0, lambda = c(5, 1, 0.1)),
  raw = net(x, y, standardize = FALSE, alpha = 0.3, weights = w, lambda = c(5, 1, 0.1, 0.01)),
  factors = net(x, y, penalty.factor = c(0, 3, 1, Inf, 0.5), lambda = c(0.3, 0.1, 0.01)),
  offset = net(x, y, offset = v$age / 50, lambda = c(0.3, 0.1, 0.01)),
  strata = net(x, stratifySurv(y, v$celltype), "efron", lambda = c(0.3, 0.1, 0.01)),
  counting = net(as.matrix(h[c("age", "year", "surgery", "transplant")]), Surv(h$start, h$stop, h$event), "efron",
                 lambda = c(0.1, 0.05, 0.01)),
  deviance = cv("deviance"), concordance = cv("C")
), "tests/coxnet/reference.json", digits = 12, auto_unbox = TRUE)
