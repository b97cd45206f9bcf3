# The thresholded kernel Bayes filter: kregbayes without hints.
defaults:
  - kregbayes
  - _self_

use_hints: false
direct_hint_weight: 0
