"""The format-1 classes of `AutoFilter`, and the keys of its `choices_`."""

from kregbayes.storage.migration.renaming import Node, Renaming

_HYPERPARAMETER_KEYS = {
    "observation_power": "observation_exponent",
    "reading_power": "estimate_exponent",
    "noise": "process_noise_scale",
    "pull": "shrinkage_rate",
    "locality": "residual_locality",
    "blur": "jitter_scale",
    "floor": "injection_probability",
    "evenness": "min_ess_ratio",
    "joining": "attachment_rate",
    "nudge": "nudging_gain",
}
_MEMBER_KEYS = {
    "tracker": "model",
    "settings": "hyperparameters",
    "fallback_power": "fallback_exponent",
}
_INPUT_MODEL_KEYS = {
    "scale": "scaler",
    "senses": "preprocessor",
    "familiarity": "detector",
    "novelty": "drift_scorer",
    "reader": "regressor",
    "rereader": "stacked_regressor",
}
_ENSEMBLE_KEYS = {
    "counts": "point_counts",
    "blend": "mixture_weights",
    "calibration": "calibrator",
    "hints": "hint_error_model",
}
# For each dot-separated component of a key of `choices_`.
_CHOICE_NAMES = _HYPERPARAMETER_KEYS | {
    "plain": "bootstrap",
    "informed": "pseudo_measurement",
    "nudged": "nudging",
    "retracing": "hmm",
    "rows": "row_count",
    "channels": "channel_count",
    "count_channels": "count_channel_count",
    "sureness": "precision_exponent",
    "reading": "regressor_weight",
    "rereading": "second_stage_weight",
    "points": "point_count",
    "share": "weight",
    "gap_share": "gap_weight",
    "recent_change": "smoothing_factors",
}


def _extract_exponents(member: Node) -> None:
    """The HMM member used only two of the particle hyperparameters."""
    hyperparameters = member["fields"].pop("hyperparameters")["fields"]
    for key in ("observation_exponent", "estimate_exponent"):
        member["fields"][key] = hyperparameters[key]


def _extract_input_model(ensemble: Node) -> None:
    fields = {key: ensemble["fields"].pop(key) for key in _INPUT_MODEL_KEYS.values()}
    ensemble["fields"]["input_model"] = {"record": "input_model", "fields": fields, "learned": {}}
    del ensemble["fields"]["context_places"]  # the preprocessor derives these indices


def _rename_choices(auto_filter: Node) -> None:
    # A user's subclass may have been saved without them.
    for pair in auto_filter["learned"].get("choices_", {"dict": []})["dict"]:
        key = pair[0].replace("held_out_nmse.reading", "held_out_nmse.direct_estimate")
        pair[0] = ".".join(_CHOICE_NAMES.get(name, name) for name in key.split("."))


RENAMINGS = {
    "StateScale": Renaming(
        "state_scaler", {"centre": "offsets", "unit": "scales", "variance": "variances"}
    ),
    "Screen": Renaming(
        "channel_scaler",
        {
            "centre": "offsets",
            "unit": "scales",
            "low": "lower_bounds",
            "high": "upper_bounds",
            "count_step": "count_increments",
        },
    ),
    "Components": Renaming("principal_components", {"unit": "scales"}),
    "Senses": Renaming(
        "preprocessor",
        {
            "observations": "observation_scaler",
            "controls": "control_scaler",
            "step_range": "time_step_range",
        },
    ),
    "Familiarity": Renaming(
        "out_of_distribution_detector",
        {
            "examples": "references",
            "farthest": "distance_threshold",
            "largest_remainder": "reconstruction_threshold",
            "usual_age": "max_ages",
            "roughness": "staleness_rates",
        },
    ),
    "Novelty": Renaming(
        "drift_scorer",
        {"gains": "inverse_scales", "examples": "references", "usual": "baseline_distance"},
    ),
    "View": Renaming(
        "feature_subset_regressor", {"centres": "inducing_points", "constant": "intercept"}
    ),
    "Reader": Renaming(
        "state_regressor", {"gains": "inverse_scales", "views": "regressors", "shares": "weights"}
    ),
    "Rereader": Renaming(
        "stacked_regressor", {"cues": "first_stage", "second": "second_stage", "share": "weight"}
    ),
    "Field": Renaming(
        "heteroscedastic_regression",
        {
            "rows": "coordinate_indices",
            "gains": "inverse_scales",
            "box": "input_bounds",
            "tails": "extrapolation_slopes",
            "scales": "inverse_length_scales",
            "point_centres": "inducing_coordinates",
            "context_centres": "inducing_exogenous",
            "pairs": "linear_terms",
            "linear": "linear_weights",
            "weights": "kernel_weights",
            "lowest": "min_results",
            "highest": "max_results",
        },
    ),
    "Paths": Renaming("trajectories", {"stretches": "segment_ids"}),
    "Donors": Renaming(
        "residual_tree",
        {
            "errors": "residuals",
            "places": "row_indices",
            "axes": "split_axes",
            "cuts": "split_values",
            "gains": "metric",
        },
    ),
    "Mover": Renaming(
        "regression_transition_model",
        {
            "field": "regression",
            "donors": "residual_tree",
            "paths": "trajectories",
            "angles": "angle_indices",
            "uptakes": "smoothing_factors",
            "fastest": "max_rates",
            "longest_step": "max_time_step",
        },
    ),
    "Sensor": Renaming(
        "observation_model",
        {
            "field": "regression",
            "count_step": "count_increments",
            "count_zero": "count_offsets",
            "shape": "shapes",
            "size": "residual_scales",
            "width": "innovation_scales",
            "bias_share": "bias_fractions",
            "persistence": "ar_coefficients",
            "bias_rows": "bias_indices",
        },
    ),
    "Tracker": Renaming(
        "state_space_model",
        {
            "motion": "transition_model",
            "observations": "observation_model",
            "readings": "estimate_model",
            "reading_error": "estimate_errors",
            "draws": "uniform_samples",
        },
    ),
    "Settings": Renaming("particle_hyperparameters", _HYPERPARAMETER_KEYS),
    "Routes": Renaming(
        "trajectory_hmm",
        {
            "centres": "centroids",
            "cells": "clusters",
            "shares": "row_fractions",
            "links": "has_successor",
            "hops": "jump_probabilities",
            "usual": "marginals",
            "starts": "priors",
        },
    ),
    "Member": Renaming("particle_member", _MEMBER_KEYS),
    "Retracer": Renaming("hmm_member", _MEMBER_KEYS | {"routes": "hmm"}, _extract_exponents),
    "Blend": Renaming(
        "mixture_weights",
        {
            "shares": "weights",
            "gap_shares": "gap_weights",
            "sureness": "precision_exponent",
            "usual_variances": "median_variances",
            "is_bound": "is_confined",
        },
    ),
    "Calibration": Renaming(
        "inflation_calibrator",
        {
            "floor": "floors",
            "factor": "factors",
            "ceiling": "ceilings",
            "usual_gain": "median_inflation",
        },
    ),
    "HintErrors": Renaming(
        "hint_error_model",
        {"bias": "biases", "usual_variance": "variances", "fair_quarrel": "residual_thresholds"},
    ),
    "Smoother": Renaming(
        "stacked_smoother",
        {"shares": "weights", "weights": "coefficients", "calibration": "calibrator"},
    ),
    "AutoModel": Renaming(
        "ensemble_model", _INPUT_MODEL_KEYS | _ENSEMBLE_KEYS, _extract_input_model
    ),
    "AutoFilter": Renaming("auto_filter", restructure=_rename_choices),
}
