# docs/command.md explains each key; pipeline/config/settings.py has their types.
defaults:
  - _self_
  - dataset: toy
  - filter: auto
  - experiment: null
  - sweep: null
  # The command does not print through `logging`.
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

stage: all # or train, evaluate, predict, log
model: null # for evaluate and predict: a directory, or a runs:/ or models:/ URI
seed: 0
output_dir: null # by default a new directory in outputs/, or for a sweep in multirun/
overwrite: false # replace an earlier job's results in output_dir
smooth: false # let each estimate use the later rows too
forecast: 0 # steps to forecast past the end of each sequence
validation_share: 0.2 # of the training rows, if the data set has no validation set
objective: validation_nmse # what searches and `tune` minimise
tune: null # for each filter's name, a grid of its keys to try on the validation rows
threads: 1 # for linear algebra

save:
  model: true
  estimates: true
  figures: null # by default, only outside sweeps

tracking:
  uri: null # by default MLFLOW_TRACKING_URI, else mlflow.db in the working directory
  experiment: kregbayes

resume: false # true, or the directory of a sweep: skip the jobs that it finished
report: null # the function that writes a recipe's table and figures

hydra:
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: . # each job names its directory after its config, so that resume finds it
