# Makes reference.json. Run it from the root of the repository: Rscript tests/survfit/reference.R
library(survival)

read <- function(name) {
    d <- read.csv(file.path("datasets", paste0(name, ".csv")))
    row <- seq_len(nrow(d)) - 1
    d$whole <- 1 + row %% 3
    d$part <- 0.3 + (row %% 7) / 4
    d$family <- row %% 10
    d$late <- if ("time" %in% names(d)) floor(d$time * (row %% 4) / 5) else 0
    d
}

# Names in `options` are survstat's. Those of weights, id and cluster give a column.
curves <- function(data, formula, times, ...) {
    options <- list(...)
    arguments <- Map(function(name, value) if (name %in% c("weights", "id", "cluster")) as.name(value) else value,
                     names(options), options)
    names(arguments) <- gsub("_", ".", names(arguments))
    fit <- do.call(survfit, c(list(as.formula(formula), read(data)), arguments))
    columns <- function(s) list(
        time = s$time, n_risk = s$n.risk, n_event = s$n.event, n_censor = s$n.censor, surv = s$surv,
        std_err = s$std.err, lower = s$lower, upper = s$upper, cumhaz = s$cumhaz, std_chaz = s$std.chaz
    )
    groups <- function(...) as.list(as.data.frame(rbind(summary(fit, ...)$table)))
    events <- columns(summary(fit))
    some <- unique(round(seq(1, length(events$time), length.out = 12)))
    list(
        data = data, formula = formula, options = options, times = times, strata = I(as.character(names(fit$strata))),
        some = some - 1, events = lapply(events, `[`, some), at = columns(summary(fit, times = times)),
        extended = columns(summary(fit, times = times, extend = TRUE)), table = groups(),
        restricted = groups(rmean = times[3]), individual = groups(rmean = "individual"),
        quantile = lapply(quantile(fit, c(0.25, 0.5, 0.75)), function(q) c(t(q)))
    )
}

test <- function(data, formula, rho = 0) {
    result <- survdiff(as.formula(formula), read(data), rho = rho)
    list(
        data = data, formula = formula, rho = rho, groups = names(result$n), n = c(unname(result$n)),
        obs = rowSums(cbind(result$obs)), exp = rowSums(cbind(result$exp)), var = result$var, chisq = result$chisq,
        pvalue = result$pvalue
    )
}

days <- c(1, 100, 365, 800, 2000)
weeks <- c(2, 13, 30, 50, 200)
lung <- "Surv(time, status) ~ sex"
heart <- "Surv(start, stop, event) ~ surgery"
jsonlite::write_json(list(
    version = format(packageVersion("survival")),
    survfit = list(
        curves("lung", "Surv(time, status) ~ 1", days),
        curves("lung", "Surv(time, status) ~ sex + ph.ecog", days),
        curves("lung", lung, days, conf_type = "log-log", conf_int = 0.9),
        curves("lung", lung, days, conf_type = "logit"),
        curves("lung", lung, days, conf_type = "arcsin"),
        curves("lung", lung, days, stype = 2),
        curves("lung", lung, days, stype = 2, ctype = 2),
        curves("lung", lung, days, ctype = 2, weights = "whole"),
        curves("lung", lung, days, weights = "part"),
        curves("lung", lung, days, weights = "part", robust = FALSE),
        curves("lung", lung, days, weights = "part", stype = 2, ctype = 1, robust = FALSE),
        curves("lung", lung, days, weights = "part", stype = 2, ctype = 2),
        curves("lung", lung, days, cluster = "family", weights = "whole"),
        curves("lung", lung, days[-1], start_time = 92),
        curves("lung", "Surv(late, time, status) ~ sex", days),
        curves("lung", "Surv(late + 1, time + 1, status) ~ sex", days, weights = "part", cluster = "family"),
        curves("lung", "Surv(time - 50, status) ~ sex", days),
        curves("lung", "Surv((time / 365.25 + age) - age, status) ~ sex", c(0.1, 0.5, 1, 2)),
        curves("leukemia", "Surv(time, status) ~ x", weeks, conf_type = "plain"),
        curves("leukemia", "Surv(time, status) ~ x + I(time > 20)", weeks),
        curves("veteran", "Surv(time, status) ~ trt + celltype", days),
        curves("kidney", "Surv(time, status) ~ sex", days, id = "id"),
        curves("heart", heart, days),
        curves("heart", heart, days, id = "id"),
        curves("heart", heart, days, id = "id", robust = TRUE),
        curves("heart", "Surv(start, stop, event) ~ transplant", days),
        curves("heart", heart, days[-1], start_time = 50)
    ),
    survdiff = list(
        test("lung", lung),
        test("lung", "Surv(time, status) ~ sex + ph.ecog", 1),
        test("lung", "Surv(time, status) ~ ph.ecog + strata(inst)", 0.5),
        test("lung", "Surv((time / 365.25 + age) - age, status) ~ inst", -1),
        test("lung", "Surv(time, status) ~ sex + strata(ph.karno, na.group = TRUE)"),
        test("veteran", "Surv(time, status) ~ celltype + strata(trt, prior)"),
        test("veteran", "Surv(time, status) ~ trt + strata(celltype) + strata(prior)", 1)
    )
), "tests/survfit/reference.json", auto_unbox = TRUE, digits = 10, na = "null")
