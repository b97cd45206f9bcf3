# @package _global_
defaults:
  - override /filter: pkbr

dataset:
  train_size: 200
tune:
  pkbr:
    posterior_ridge: [100.0, 1e-2, 10.0]
    prior_ridge: [1e-3]
    state_kernel.scale: [0.5]
    observation_kernel.scale: [1.0]
save:
  model: false
report: custom_components.report

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(2)
