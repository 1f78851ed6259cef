# Writes reference.json: concordances from R's survival package. Run from the project's root.
suppressMessages({ library(survival); library(jsonlite) })
read <- function(name) {
  d <- read.csv(file.path("datasets", paste0(name, ".csv")))
  transform(d, w = 1 + seq_len(nrow(d)) %% 3 / 2)
}
case <- function(data, y, risk, strata = NULL, cluster = NULL, weighted = FALSE, method = "harrell", tau = NULL) {
  d <- read(data)
  formula <- paste0("Surv(", paste(y, collapse = ","), ") ~ ", risk, if (!is.null(strata)) paste0("+ strata(", strata, ")"))
  arguments <- list(as.formula(formula), data = d, reverse = TRUE, timewt = if (method == "uno") "n/G2" else "n")
  if (weighted) arguments$weights <- d$w
  if (!is.null(cluster)) arguments$cluster <- d[[cluster]]
  if (!is.null(tau)) arguments$ymax <- tau
  fit <- do.call(concordance, arguments)
  counts <- if (is.matrix(fit$count)) colSums(fit$count) else fit$count
  list(data = data, y = y, risk = risk, strata = strata, cluster = cluster, weighted = weighted, method = method,
       tau = tau, c = fit$concordance, se = sqrt(drop(fit$var)), counts = unname(counts[1:3]))
}
right <- c("time", "status")
cases <- list(case("heart", c("start", "stop", "event"), "age"),
              case("heart", c("start", "stop", "event"), "year", "surgery", "id", TRUE),
              case("kidney", right, "frail", cluster = "id"),
              case("lung", right, "meal.cal"))
for (method in c("harrell", "uno")) cases <- c(cases, list(
  case("lung", right, "age", method = method),
  case("lung", right, "age", method = method, tau = 310),
  case("lung", right, "ph.karno", "sex", method = method),
  case("veteran", right, "karno", weighted = TRUE, method = method, tau = 231),
  case("veteran", right, "age", "celltype", weighted = TRUE, method = method)))
write_json(list(version = format(packageVersion("survival")), cases = cases), "tests/metrics/reference.json",
           auto_unbox = TRUE, digits = I(12), null = "null")
