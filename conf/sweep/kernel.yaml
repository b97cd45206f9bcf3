# @package _global_
# Search a kernel Bayes filter's bandwidths along with its ridges:
#   kregbayes -m sweep=kernel dataset=csv dataset.train=train.csv
defaults:
  - ridges
  - _self_

hydra:
  sweeper:
    n_trials: 40
    params:
      filter.state_kernel.scale: tag(log, interval(0.05, 2.0))
      filter.observation_kernel.scale: tag(log, interval(0.25, 4.0))
