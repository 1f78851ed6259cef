# Makes people.csv, labs.csv and reference.json, from the repository's root: Rscript tests/cohorts/reference.R
library(survival)
set.seed(17)
n <- 120
d <- data.frame(id = 1:n, x = round(rnorm(n), 1), z = rbinom(n, 1, 0.4), age = round(runif(n, 45, 80), 1),
                year = round(runif(n, 1995, 2008), 1), sex = sample(c("f", "m"), n, TRUE), w = sample(3, n, TRUE),
                set = rep(1:20, 6), family = rep(1:40, 3), member = rbinom(n, 1, 0.5))
d$time <- ceiling(4 * pmin(rexp(n, exp(0.6 * d$x + 0.4 * d$z) / 8), 15)) / 4
d$cause <- sample(0:2, n, TRUE, c(0.35, 0.4, 0.25))
d$status <- as.integer(d$cause == 1)
d$entry <- floor(4 * d$time * pmax(runif(n, -1, 0.9), 0)) / 4
labs <- data.frame(id = sample(45, 150, TRUE), day = sample(-2:30, 150, TRUE) / 2, value = sample(c(0:4, NA), 150, TRUE))
write.csv(d, "tests/cohorts/people.csv", row.names = FALSE)
write.csv(labs, "tests/cohorts/labs.csv", row.names = FALSE)
out <- list()
keep <- function(.case, ...) for (field in names(list(...))) out[[paste(.case, field)]] <<- as.numeric(unlist(list(...)[[field]]))

# concordance
for (timewt in c("n", "S", "S/G", "n/G2", "I")) {
  r <- concordance(Surv(time, status) ~ x, d, weights = w, timewt = timewt, influence = 3, ranks = TRUE, reverse = TRUE)
  keep(paste("concordance", timewt), c = r$concordance, var = r$var, cvar = r$cvar, count = r$count, dfbeta = r$dfbeta[1:15],
       influence = r$influence[1:15, ], ranks = r$ranks[order(r$ranks$time, r$ranks$rank, r$ranks$casewt), ][1:10, ])
  r <- concordance(Surv(time, status) ~ x + strata(sex), d, timewt = timewt, ymax = 6)
  keep(paste("concordance strata", timewt), c = r$concordance, var = r$var, cvar = r$cvar, count = r$count)
}
for (timewt in c("n", "S", "I")) {
  r <- concordance(Surv(entry, time, status) ~ x, d, weights = w, timewt = timewt, cluster = family, influence = 1)
  keep(paste("concordance entry", timewt), c = r$concordance, var = r$var, cvar = r$cvar, count = r$count, dfbeta = r$dfbeta)
}
r <- concordance(Surv(time, status) ~ x, d, ymin = 1)
keep("concordance ymin", c = r$concordance, var = r$var, count = r$count)
r <- concordance(z ~ x + age, d)
keep("concordance binary", c = r$concordance, var = r$var, cvar = r$cvar, count = r$count)
one <- coxph(Surv(time, status) ~ x, d)
two <- coxph(Surv(time, status) ~ x + z, d)
r <- concordance(one, two)
keep("concordance fits", c = r$concordance, var = r$var, count = r$count)

# finegray, and the model on its rows
for (left in c("time", "entry, time")) for (right in c("x + z + id", "x + z + id + strata(sex)")) {
  rows <- finegray(as.formula(sprintf("Surv(%s, factor(cause)) ~ %s", left, right)), d, id = id, count = "added")
  rows$group <- if (grepl("strata", right)) d$sex[rows$id] else 1
  fit <- coxph(Surv(fgstart, fgstop, fgstatus) ~ x + z + strata(group), rows, weights = fgwt, cluster = id, ties = "breslow")
  keep(paste("finegray", left, right), rows = nrow(rows), coef = coef(fit), se = sqrt(diag(vcov(fit))),
       sums = colSums(rows[c("id", "fgstart", "fgstop", "fgstatus", "fgwt", "added")] * seq_len(nrow(rows))))
}

# tmerge
some <- d[1:40, ]
first <- tmerge(some[c("id", "x")], some, id = id, tstart = entry, tstop = time, death = event(time, status))
for (delay in c(0, 0.75)) for (na.rm in c(TRUE, FALSE)) {
  rows <- tmerge(first, labs, id = id, lab = tdc(day, value), options = list(delay = delay, na.rm = na.rm))
  keep(paste("tmerge", delay, na.rm), rows = rows[c("id", "tstart", "tstop", "death", "lab")], tcount = attr(rows, "tcount")["lab", ])
}
known <- labs[!is.na(labs$value), ]
rows <- tmerge(first, known, id = id, e = event(day, value), ce = cumevent(day, value), seen = tdc(day),
               total = cumtdc(day, value), visits = cumtdc(day), lab = tdc(day, value, 9))
keep("tmerge kinds", rows = rows[c("id", "tstart", "tstop", "death", "e", "ce", "seen", "total", "visits", "lab")])

# pyears and survexp. R's table is in days.
ages <- seq(40, 90, 5)
years <- seq(1990, 2015, 5)
life <- outer(outer(exp((ages - 100) / 11), c(1, 1.5)), 1 - (years - 1990) / 100) / 365.25
attributes(life) <- list(dim = dim(life), dimnames = list(age = ages, sex = c("f", "m"), year = years), type = c(2, 1, 2),
                         cutpoints = list(ages * 365.25, NULL, years * 365.25), class = "ratetable")
days <- transform(d, time = time * 365.25, entry = entry * 365.25, age = age * 365.25, year = year * 365.25)
for (left in c("time", "entry, time")) for (expect in c("event", "pyears")) {
  # R's expected follow-up forgets the hazard of time spent off the table, so for that nobody starts there.
  formula <- as.formula(sprintf("Surv(%s, status) ~ tcut(age, c(%g, 60.05, 70.05, 85.05) * 365.25) + sex", left,
                                if (expect == "event") 50.05 else 40))
  r <- pyears(formula, days, weights = w, ratetable = life, expect = expect)
  keep(paste("pyears", left, expect), pyears = r$pyears, n = r$n, event = r$event, expected = r$expected, offtable = r$offtable)
}
for (method in c("ederer", "hakulinen", "conditional")) {
  r <- survexp(if (method == "ederer") ~ sex else time ~ sex, days, ratetable = life, method = method, times = c(1, 2.6, 5, 10) * 365.25)
  keep(paste("survexp", method), surv = r$surv, n_risk = r$n.risk)
}
keep("survexp", individual = survexp(time ~ 1, days, ratetable = life, method = "individual.s")[1:15])

# clogit and cch
for (method in c("exact", "efron", "approximate")) {
  fit <- clogit(status ~ x + z + strata(set), d, method = method)
  keep(paste("clogit", method), coef = coef(fit), vcov = vcov(fit), loglik = fit$loglik, score = fit$score)
}
drawn <- d[d$member == 1 | d$status == 1, ]
for (left in c("time", "entry, time")) for (method in c("Prentice", "SelfPrentice", "LinYing", "robust", "I.Borgan", "II.Borgan")) {
  formula <- as.formula(sprintf("Surv(%s, status) ~ x + z", left))
  fit <- if (grepl("Borgan", method)) {
    cch(formula, drawn, ~member, ~id, stratum = factor(drawn$sex), cohort.size = c(f = 300, m = 100), method = method)
  } else {
    cch(formula, drawn, ~member, ~id, cohort.size = 400, method = sub("robust", "LinYing", method), robust = method == "robust")
  }
  keep(paste("cch", left, method), coef = coef(fit), vcov = fit$var, phase2var = fit$phase2var)
}

text <- sapply(out, function(x) paste(ifelse(is.na(x), "NaN", signif(x, 11)), collapse = ","))
writeLines(c("{", paste0('"', names(out), '": [', text, "]", c(rep(",", length(out) - 1), "")), "}"), "tests/cohorts/reference.json")
