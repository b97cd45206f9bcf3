# The unscented Kalman filter, with the true equations.
_target_: kregbayes.UnscentedKalmanFilter
alpha: 1.0
beta: 2.0
kappa: null
