# A member of filter=auto, alone: a bootstrap particle filter on learned models.
_target_: kregbayes.BootstrapFilter
use_hints: true
hint_model: null # rough physics: filter.hint_model._target_=module.Class; see docs/hints.md
