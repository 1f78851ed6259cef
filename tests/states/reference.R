# Writes reference.json. Run from the repository's root: Rscript tests/states/reference.R
library(survival)

json <- function(x) {
  joined <- function(parts, ends) paste0(ends[1], paste(parts, collapse = ","), ends[2])
  if (is.null(x)) return("null")
  if (is.matrix(x)) return(joined(apply(x, 1, function(row) json(unname(row))), c("[", "]")))
  if (is.list(x) && !is.null(names(x))) return(joined(paste0('"', names(x), '":', sapply(x, json)), c("{", "}")))
  if (is.list(x)) return(joined(sapply(x, json), c("[", "]")))
  values <- if (is.logical(x)) tolower(x) else if (is.numeric(x)) sprintf("%.12g", x) else paste0('"', x, '"')
  if (length(x) == 1) values else joined(values, c("[", "]"))
}

# Subjects move between "well" and "ill" until they die. Some enter late, some start ill, and times are tied.
set.seed(1)
rates <- rbind(well = c(0, 0.25, 0.05), ill = c(0.15, 0, 0.2))
levels <- c("none", "well", "ill", "dead")
d <- do.call(rbind, lapply(1:70, function(id) {
  t <- sample(c(0, 0, 1.5, 2.5), 1); state <- sample(2, 1, prob = c(0.7, 0.3)); end <- t + sample(3:12, 1)
  subject <- data.frame(id, g = sample(c("a", "b"), 1), w = round(runif(1, 0.5, 2), 2), family = sample(25, 1))
  rows <- NULL
  while (state < 3 && t < end) {
    stop <- t + ceiling(2 * rexp(1, sum(rates[state, ]))) / 2
    to <- if (stop > end) 0 else sample(3, 1, prob = rates[state, ])
    rows <- rbind(rows, cbind(subject, start = t, stop = min(stop, end), from = levels[state + 1], to = levels[to + 1]))
    t <- stop; state <- to
  }
  rows
}))
rows <- d
d$to <- factor(d$to, levels)
times <- c(3, 5, 8)
run <- function(formula, ...) eval(bquote(survfit(.(as.formula(formula)), d, id = id, ..(list(...))), splice = TRUE), globalenv())
named <- function(...) lapply(list(...), function(v) if (is.name(v)) deparse(v) else v)

curves <- function(formula, ...) {
  fit <- run(formula, ...)
  list(formula = formula, options = named(...), states = fit$states, t0 = fit$t0, time = fit$time, p0 = c(t(fit$p0)),
       pstate = c(fit$pstate), std_err = c(fit$std.err), n_risk = c(fit$n.risk), n_event = c(fit$n.event),
       n_censor = c(fit$n.censor), n_enter = c(fit$n.enter), cumhaz = sum(fit$cumhaz[nrow(fit$cumhaz), ]),
       rmean = unname(summary(fit, rmean = 8)$table[, 3:4]))
}

pseudos <- function(formula, type, ...) {
  fit <- run(formula, model = TRUE, ...)
  list(formula = formula, type = type, options = named(...), values = c(pseudo(fit, times, type = type)))
}

one <- "Surv(start, stop, to) ~ 1"; two <- "Surv(start, stop, to) ~ g"; death <- "Surv(start, stop, to == 'dead') ~ 1"
from <- quote(from); w <- quote(w)
influence <- run(one, istate = from, weights = w, influence = TRUE)
faulty <- transform(d, start = start + replace(0 * start, c(2, 8, 11), c(-0.25, 0.25, 0.25)), from = replace(from, c(11, 28), "dead"))
check <- survcheck(Surv(start, stop, to) ~ 1, faulty, id = id, istate = from)
counting <- survfit(Surv(start, stop, to == "ill") ~ 1, d, cluster = id, weights = w)

# Where p0 is estimated, R's errors for several groups are not those of its fit to each, and its pseudo-values do not
# average to the estimate. So those cases are left out.
writeLines(json(list(
  rows = rows, times = times,
  curves = list(curves(one), curves(one, istate = from), curves(two, weights = w),
                curves(one, istate = from, start.time = 4, weights = w), curves(one, istate = from, cluster = quote(family)),
                curves(one, istate = from, p0 = c(0.5, 0.5, 0)), curves(one, time0 = TRUE, entry = TRUE)),
  pseudo = c(lapply(c("pstate", "cumhaz", "sojourn"), function(type) pseudos(one, type)),
             lapply(c("pstate", "cumhaz", "rmst"), function(type) pseudos(death, type)),
             list(pseudos(two, "pstate", weights = w), pseudos("Surv(start, stop, to == 'dead') ~ g", "rmst", weights = w))),
  influence = c(influence$influence.pstate[1:4, , ]),
  check = list(start = faulty$start, from = faulty$from, flag = unname(check$flag[1:4]), n = unname(check$n),
               transitions = unclass(check$transitions), events = unclass(check$events), istate = check$istate),
  mean = list(time = counting$time, mean = counting$cumhaz, std_err = counting$std.chaz)
)), "tests/states/reference.json")
