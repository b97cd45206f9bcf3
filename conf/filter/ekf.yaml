# The extended Kalman filter, with the true equations.
_target_: kregbayes.ExtendedKalmanFilter
