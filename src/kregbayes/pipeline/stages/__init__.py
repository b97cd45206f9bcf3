"""The work of one job: preparation, training, evaluation, and `stage=log`."""
