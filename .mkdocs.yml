# The manual as a site: mkdocs build -f .mkdocs.yml
site_name: survstat
site_description: Survival analysis in Python with R's formulas
site_dir: build/site
use_directory_urls: false # so that it can be read from the disk
strict: true
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
hooks: [docs/mkdocs_hook.py]
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the web
  navigation_depth: 2
extra_css: [site.css]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_style: auto
            show_bases: true
            filters: ["!^_"]
nav:
  - Start:
      - index.md
      - models.md
      - from-r-and-lifelines.md
      - differences-from-r.md
      - formulas.md
      - curves.md
  - Worked analyses: [clinical-trial.md, visits.md, cohort-study.md, prediction-model.md, extrapolation.md, churn.md]
  - Classical models: [survfit.md, coxph.md, survreg.md, propodds.md, aftrank.md, coxnet.md]
  - Flexible effects: [splines.md, random-effects.md, time-varying-effects.md]
  - Several events: [competing-risks.md, multi-state.md, multi-state-regression.md, recurrent-events.md]
  - Cohorts: [building-data.md, sampled-cohorts.md]
  - Machine learning: [mtlr.md, stacking.md, boosting.md, trees.md, svm.md, networks.md, images-and-sequences.md, bayesian-networks.md]
  - Around a fit: [effects.md, adjusted-curves.md, choosing.md, metrics.md, recalibration.md, explaining.md, scikit-learn.md, saving.md, dask.md]
  - Methods:
      - methods.md
      - methods/boosting.md
      - methods/changing-covariates.md
      - methods/cohorts.md
      - methods/coverage.md
      - methods/cox.md
      - methods/curves.md
      - methods/dask.md
      - methods/effects.md
      - methods/elastic-net.md
      - methods/likelihood.md
      - methods/metrics.md
      - methods/mtlr.md
      - methods/multi-state-regression.md
      - methods/networks.md
      - methods/nonparametric.md
      - methods/parametric.md
      - methods/random-effects.md
      - methods/rank-regression.md
      - methods/recalibration.md
      - methods/shapley.md
      - methods/splines.md
      - methods/stacking.md
      - methods/svm.md
      - methods/time-varying.md
      - methods/transformation.md
      - methods/trees.md
      - methods/trials.md
  - Reference: [api.md, benchmarks.md, datasets.md, saved-format.md, architecture.md, writing-a-fit.md, development.md, changelog.md]
