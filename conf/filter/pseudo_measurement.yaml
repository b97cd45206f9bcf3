# A member of filter=auto, alone: the direct estimate as a further measurement.
_target_: kregbayes.PseudoMeasurementFilter
use_hints: true
hint_model: null # rough physics: filter.hint_model._target_=module.Class; see docs/hints.md
