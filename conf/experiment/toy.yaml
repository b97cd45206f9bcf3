# @package _global_
# The paper's toy dynamics: kregbayes -m experiment=toy. docs/paper.md discusses the results.
defaults:
  - override /dataset: toy
  - override /filter: pkbr
  - override /hydra/launcher: joblib

dataset:
  start_known_to: all # so that every filter has the same first prior as the optimal one

save:
  model: false

report: kregbayes.pipeline.reports.toy.write

# Each job chooses on its own validation rows; every kernel filter has eight candidates.
# Each sets both kernels and both ridges, so that the filter selects nothing itself.
objective: validation_mse
tune:
  kbr: &kernel_grid
    exact: [true]
    state_kernel.scale: [0.125, 0.25]
    observation_kernel.scale: [0.25, 0.5]
    prior_ridge: [1e-3]
    posterior_ridge: [1e-3, 1e-2]
  pkbr: *kernel_grid
  kregbayes:
    exact: [true]
    state_kernel.scale: [0.25]
    observation_kernel.scale: [0.25, 0.5]
    prior_ridge: [1e-3]
    posterior_ridge: [1e-3, 1e-2]
    hint_weight: [1e-3, 1e-2]
  ukf:
    alpha: [0.6, 0.75, 0.9, 1.0]
    beta: [0, 2]
  regbayes:
    penalty: [0.01, 0.1]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(50)
      filter: ekf,ukf,kbr,pkbr,kregbayes,particle,regbayes
