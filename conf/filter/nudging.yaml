# A member of filter=auto, alone: particles that are nudged towards the direct estimate.
_target_: kregbayes.NudgingFilter
use_hints: true
hint_model: null # rough physics: filter.hint_model._target_=module.Class; see docs/hints.md
