# @package _global_
# The paper's camera experiment: kregbayes -m experiment=camera. docs/paper.md discusses the results.
defaults:
  - override /dataset: camera
  - override /filter: pkbr
  - override /hydra/launcher: joblib

save:
  model: false

report: kregbayes.pipeline.reports.camera.write

# All three kernel filters have the paper's bandwidths and ridges. The hint weight, 1e-5 in the
# paper, is chosen on each job's validation rows.
objective: validation_mse
tune:
  kbr: &paper
    exact: [true]
    state_kernel.isotropic: [true]
    observation_kernel.isotropic: [true]
    prior_ridge: [1e-6]
    posterior_ridge: [5e-7]
  pkbr: *paper
  kregbayes:
    <<: *paper
    hint_weight: [2e-6, 1e-5, 5e-5]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset.train_size: 100,150,200,250,300
      seed: range(20)
      filter: kf,kbr,pkbr,kregbayes
