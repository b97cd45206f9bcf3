# The paper's toy dynamics: an angle, observed in two noisy channels.
_target_: kregbayes.datasets.toy.Toy
train_size: 1000
validation_size: 200
test_size: 200
start_known_to: equations # the filters that receive the initial angle; or all, none
