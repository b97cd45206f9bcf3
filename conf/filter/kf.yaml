# A Kalman filter, fitted by least squares.
_target_: kregbayes.KalmanFilter
