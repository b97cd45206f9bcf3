# The particle filter, with hints as constraints on its posterior.
_target_: kregbayes.RegBayesFilter
particles: 2000
bound: 0.5
penalty: 0.1
