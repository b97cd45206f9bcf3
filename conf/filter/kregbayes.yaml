# The thresholded kernel Bayes filter, whose posterior is regularized by hints where there are any.
# A key that is null is selected by cross-validation; docs/python.md describes each.
_target_: kregbayes.KernelBayesFilter
method: pkbr
use_hints: true
hint_model: null
hint_weight: null
direct_hint_weight: null # of the automatic hint from the observation history; 0 for none
prior_ridge: null
posterior_ridge: null
exact: null # true: the paper's equations on all rows; false: inducing states
inducing_count: null
rank: null
transition_model: null # increment, random_walk, switching or embedding
update: null # embedding or likelihood
tolerance: 1e-3 # the approximate error relative to the dense equations; larger is faster
state_kernel: # selected, unless one of its keys is changed
  _target_: kregbayes.pipeline.building.kernel
  kind: gaussian # or laplace, matern
  bandwidth: null # in the data's units, a scalar or one per column; null: the median heuristic
  scale: null # multiplies the bandwidth
  nu: null # for matern: 0.5, 1.5 (the default) or 2.5
  isotropic: false # one bandwidth for all columns
observation_kernel:
  _target_: kregbayes.pipeline.building.kernel
  kind: gaussian
  bandwidth: null
  scale: null
  nu: null
  isotropic: null # null: true only for images
control_kernel:
  _target_: kregbayes.pipeline.building.kernel
  kind: gaussian
  bandwidth: null
  scale: null
  nu: null
  isotropic: false
