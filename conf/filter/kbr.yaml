# The kernel Bayes filter with squared regularization.
defaults:
  - pkbr
  - _self_

method: kbr
