import numpy as np

from kregbayes.models.folds import assign_folds
from kregbayes.models.latent.data import LatentData
from kregbayes.models.latent.initialization import ImpulseResponse, Structure, initialize_system
from kregbayes.models.latent.training import LatentTrainer


def fit_systems(function):
    """Return the parameters without each fold, and those on all rows."""
    rng = np.random.default_rng(0)
    inputs, elapsed = np.c_[rng.normal(size=400), np.ones(400)], np.r_[np.nan, np.ones(399)]
    targets = rng.normal(function(inputs[:, :1]), 0.3)
    data = LatentData(inputs, targets, elapsed, assign_folds(np.ones(400, bool)))
    structure = Structure(2, 0, 2, False, 0.8)
    trainer = LatentTrainer(
        data, *initialize_system(data, ImpulseResponse.fit(data), structure, rng)
    )
    return trainer.fit_folds(1.0)[0].parameters, trainer.fit_all_rows(None).parameters


def test_final_steps_are_taken_only_if_steps_lowered_the_held_out_error():
    np.testing.assert_array_equal(*fit_systems(np.positive))
    assert not np.array_equal(*fit_systems(np.abs))
