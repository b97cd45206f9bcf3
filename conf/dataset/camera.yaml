# The paper's camera experiment: the position of an orbiting camera, from its frames.
_target_: kregbayes.datasets.camera.Camera
train_size: 100
validation_size: 200
test_size: 200
cache: null # the directory for rendered frames; null: the user's cache directory
