stage: all
model: null
seed: 0
output_dir: job
overwrite: false
smooth: false
forecast: 2
validation_share: 0.2
objective: validation_nmse
tune:
  pkbr:
    posterior_ridge:
    - 0.1
    - 0.01
threads: 1
save:
  model: true
  estimates: true
  figures: true
tracking:
  uri: null
  experiment: kregbayes
resume: false
report: null
dataset:
  _target_: kregbayes.datasets.toy.Toy
  train_size: 20
  validation_size: 5
  test_size: 5
  start_known_to: equations
filter:
  _target_: kregbayes.KernelBayesFilter
  method: pkbr
  use_hints: false
  prior_ridge: 0.001
  posterior_ridge: 0.01
  hint_weight: 0.01
  tolerance: 0.001
  state_kernel:
    _target_: kregbayes.pipeline.building.kernel
    kind: gaussian
    bandwidth: null
    scale: 1.0
    nu: null
    isotropic: false
  observation_kernel:
    _target_: kregbayes.pipeline.building.kernel
    kind: gaussian
    bandwidth: null
    scale: 1.0
    nu: null
    isotropic: null
  control_kernel:
    _target_: kregbayes.pipeline.building.kernel
    kind: gaussian
    bandwidth: null
    scale: 1.0
    nu: null
    isotropic: false
