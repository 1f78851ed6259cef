# Writes reference.json. Run from the repository's root: Rscript tests/multistate_cox/reference.R
library(survival)

json <- function(x) {
  if (is.list(x)) {
    items <- vapply(x, json, "")
    if (is.null(names(x))) return(paste0("[", paste(items, collapse = ",\n"), "]"))
    return(paste0("{", paste0('"', names(x), '": ', items, collapse = ", "), "}"))
  }
  items <- if (is.character(x)) paste0('"', x, '"') else if (is.logical(x)) tolower(x) else signif(x, 10)
  items[is.na(x)] <- "null"
  if (length(x) == 1 && !inherits(x, "AsIs")) paste(items) else paste0("[", paste(items, collapse = ","), "]")
}

# Subjects move between "well", "mild" and "severe" until they die. Whole times tie, also between transitions.
set.seed(17)
states <- c("well", "mild", "severe", "dead")
rates <- rbind(c(0, 0.15, 0.04, 0.03), c(0.08, 0, 0.15, 0.05), c(0, 0, 0, 0.2))
history <- function(id) {
  x <- round(rnorm(1), 2); state <- sample(2, 1, prob = c(0.8, 0.2)); now <- 0; end <- sample(6:20, 1); rows <- NULL
  while (state < 4 && now < end) {
    waits <- rexp(4) / (rates[state, ] * exp(0.4 * x * c(-1, 1, 1, 1)))
    stop <- min(now + ceiling(min(waits)), end)
    to <- if (now + ceiling(min(waits)) > end) "none" else states[which.min(waits)]
    rows <- rbind(rows, data.frame(id, start = now, stop, from = states[state], to, x, z = round(rnorm(1), 2)))
    now <- stop; state <- which.min(waits)
  }
  cbind(rows, g = sample(c("a", "b", "c"), 1), s = sample(c("p", "q"), 1), u = sample(2, 1), w = sample(4, 1) / 2,
        family = (id + 1) %/% 2)
}
rows <- do.call(rbind, lapply(1:130, history))
# Two strata with missing values: one is first known on leaving "well", and the other is unknown for some subjects.
rows <- transform(rows, late = ifelse(from == "well", NA, s), patchy = ifelse(id %% 5 == 0, NA, u))
d <- transform(rows, from = factor(from, states), to = factor(to, c("none", states)))
new <- data.frame(x = c(-1, 0.5), z = c(0.3, 0), g = c("a", "c"))
times <- c(1, 3, 6, 12)

case <- function(formulas, ..., curves = TRUE) {
  formulas[1] <- paste("Surv(start, stop, to) ~", formulas[1])
  given <- if (length(formulas) > 1) lapply(formulas, as.formula) else as.formula(formulas)
  options <- list(...)
  named <- lapply(options, function(v) if (is.character(v) && v %in% names(d)) as.name(v) else v)
  fit <- eval(bquote(coxph(.(given), d, id = id, istate = from, ..(named)), splice = TRUE))
  result <- list(formulas = I(formulas), options = options, states = fit$states, names = I(names(coef(fit))),
                 coef = I(unname(coef(fit))), vcov = unname(vcov(fit)), loglik = fit$loglik, score = fit$score,
                 concordance = unname(fit$concordance[6:7]))
  if (curves) {
    predicted <- survfit(fit, new)
    later <- survfit(fit, new, start.time = 3, p0 = c(0, 1, 0, 0))
    result <- c(result, list(pstate = c(summary(predicted, times = times)$pstate),
                             cumhaz = c(summary(predicted, times = times)$cumhaz),
                             later = c(summary(later, times = times[-1])$pstate)))
  }
  if (identical(options, list(robust = FALSE))) {
    result <- c(result, list(zph = unname(cox.zph(fit)$table[, 1]), martingale = unname(residuals(fit))[1:20, ]))
  }
  result
}

cases <- list(
  case("x + z"),
  case("x + g", weights = "w"),
  case("x", robust = FALSE),
  case("x", cluster = "family"),
  case("x", ties = "efron", curves = FALSE),
  case("x + strata(s)", curves = FALSE),
  case(c("x", "0:4 ~ z / common")),
  case(c("x + z", "1:2 + 2:3 ~ g + x / common", "2:1 ~ -z")),
  case(c("x", "(1:3):4 ~ x / common + shared")),
  # For these three, the curves of survival 3.8-12 are all 0, ignore a transition's own coefficient, or fail.
  case(c("x", "3:4 + 1:4 ~ 1 / shared"), curves = FALSE),
  case(c("x", "c(1, 2):'dead' ~ 1 + z / common"), curves = FALSE),
  case(c("z", "0:0 ~ x / common", "'well':state('mild', 'severe') ~ x + g:z"), curves = FALSE),
  case(c("1", "1:2 ~ x", "0:4 ~ z / common")),
  case(c("x + strata(s)", "1:2 ~ -strata(s)", "2:3 ~ strata(u)"), curves = FALSE),
  case(c("x + strata(s)", "0:4 ~ 1 / shared"), curves = FALSE),
  case(c("x", "2:3 + 3:4 ~ strata(late)"), curves = FALSE),
  case(c("x + strata(s)", "1:2 + 2:4 ~ z + strata(patchy)", "2:1 ~ strata(late)"), curves = FALSE)
)
writeLines(json(list(rows = rows, new = new, times = times, cases = cases)), "tests/multistate_cox/reference.json")
