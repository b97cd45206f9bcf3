# A member of filter=auto, alone: a hidden Markov model of the training trajectories.
_target_: kregbayes.HmmFilter
use_hints: true
hint_model: null # rough physics: filter.hint_model._target_=module.Class; see docs/hints.md
