"""The format-1 classes of kernels, rules, `KernelBayesFilter` and the baselines."""

from kregbayes.storage.migration.renaming import Renaming

_SYSTEM_FILTER_KEYS = {"first_states_": "prior_samples_"}
_LINEAR_MODEL_KEYS = {"input_effect": "input_matrix", "noise": "noise_covariance"}

RENAMINGS = {
    "Columns": Renaming("columns"),
    "Layout": Renaming(
        "layout", {"origins": "angle_lower_bounds", "usual_control": "mean_control"}
    ),
    "Gaussian": Renaming("gaussian"),
    "Laplace": Renaming("laplace"),
    "Matern": Renaming("matern"),
    "KernelSample": Renaming("kernel_sample"),
    "Factor": Renaming("low_rank_factor", {"least_ridge": "min_ridge"}),
    "KernelBayesRule": Renaming("kernel_bayes_rule", {"start_factor_": "observation_factor_"}),
    "Transitions": Renaming(
        "transition_pairs",
        {
            "sources": "source_indices",
            "targets": "successor_indices",
            "is_timed": "has_irregular_steps",
        },
    ),
    "Motion": Renaming(
        "embedding_transition_model", {"transitions": "pairs", "transfer": "transition_operator"}
    ),
    "Spread": Renaming("power_law_calibrator", {"variances": "training_variances"}),
    "KernelModel": Renaming(
        "kernel_bayes_model",
        {
            "motion": "transition_model",
            "spread": "calibrator",
            "least_similarity": "min_kernel_value",
        },
    ),
    "Run": Renaming("sequence_data"),
    "Trial": Renaming("validation_block", {"run": "sequence", "hidden": "masked_range"}),
    "KernelBayesFilter": Renaming("kernel_bayes_filter", {"trials_": "validation_blocks_"}),
    "Standard": Renaming("standardizer", {"centre": "mean", "spread": "std"}),
    "LinearMotion": Renaming(
        "linear_transition_model", _LINEAR_MODEL_KEYS | {"transition": "transition_matrix"}
    ),
    "LinearSensors": Renaming(
        "linear_observation_model",
        _LINEAR_MODEL_KEYS | {"useful": "is_informative", "state_effect": "observation_matrix"},
    ),
    "KalmanFilter": Renaming(
        "kalman_filter",
        {
            "state_units_": "state_standardizer_",
            "observation_units_": "observation_standardizer_",
            "control_units_": "control_standardizer_",
            "motion_": "transition_model_",
            "sensors_": "observation_model_",
            "first_prior_": "initial_moments_",
            "familiar_": "observation_bounds_",
        },
    ),
    "ToySystem": Renaming("toy_system"),
    "ExtendedKalmanFilter": Renaming("extended_kalman_filter", _SYSTEM_FILTER_KEYS),
    "UnscentedKalmanFilter": Renaming("unscented_kalman_filter", _SYSTEM_FILTER_KEYS),
    "ParticleFilter": Renaming("particle_filter", _SYSTEM_FILTER_KEYS),
    "RegBayesFilter": Renaming("regbayes_filter", _SYSTEM_FILTER_KEYS),
}
