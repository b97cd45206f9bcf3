# A bootstrap particle filter, with the true equations.
_target_: kregbayes.ParticleFilter
particles: 2000
