# @package _global_
# Rank the filters that learn from recordings:
#   kregbayes -m experiment=compare dataset=csv dataset.train=train.csv dataset.test=test.csv
save:
  figures: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      filter: auto,kregbayes,pkbr,kbr,kf
