# A kernel state-space model with latent states; it selects its settings by cross-validation.
_target_: kregbayes.LatentStateFilter
use_hints: true
hint_model: null
