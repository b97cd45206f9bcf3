# Selects all of its settings by cross-validation.
_target_: kregbayes.AutoFilter
use_hints: true
members: null # the candidates, such as [bootstrap,kf]; docs/auto.md lists them and the default
hint_model: null # rough physics: filter.hint_model._target_=module.Class; see docs/hints.md
