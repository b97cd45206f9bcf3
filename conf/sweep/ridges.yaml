# @package _global_
# Search a kernel Bayes filter's two ridges:
#   kregbayes -m sweep=ridges dataset=csv dataset.train=train.csv
# A set ridge implies the exact equations for up to 2,048 rows, unless filter.exact=false.
defaults:
  - override /filter: kregbayes
  - override /hydra/sweeper: optuna
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 20
    n_jobs: 2 # trials proposed at a time; a parallel launcher runs them together
    sampler:
      seed: 0 # the same proposals again, so that a search can be resumed
    params:
      filter.prior_ridge: tag(log, interval(1e-6, 1e-1))
      filter.posterior_ridge: tag(log, interval(1e-4, 1.0))
