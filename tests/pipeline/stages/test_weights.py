"""The data that the training stage's figures plot."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from kregbayes import Embedding, KernelBayesFilter
from kregbayes.pipeline.runner import fit_filter
from kregbayes.pipeline.stages import training
from kregbayes.pipeline.stages.beta_figure import draw_weights
from kregbayes.pipeline.stages.embedding_figure import draw_embeddings
from kregbayes.pipeline.stages.marginals import Marginal, select_bandwidth
from kregbayes.pipeline.stages.weights import WeightTrace

PERIOD = 2 * np.pi
POINTS = np.linspace(0, PERIOD, 64, endpoint=False)
SMALL_JOB = "dataset.train_size=60 dataset.validation_size=6 dataset.test_size=6 output_dir=out"


def compute_gaussian(center, std, points=POINTS):
    weights = np.exp(-0.5 * (np.angle(np.exp(1j * (points - center))) / std) ** 2)
    return weights / weights.sum()


def create_trace(centers=(2.0, 3.0, 4.0), column_count=1, period=0.0, negative_mass=0.03):
    """Each prior is 0.3 below the true state, and has a negative lobe 1.5 above it."""
    points = np.tile(POINTS[:, None], column_count)
    priors = [
        compute_gaussian(center - 0.3, 0.3) - negative_mass * compute_gaussian(center + 1.5, 0.2)
        for center in centers
    ]
    return WeightTrace(
        [Embedding(points, weights) for weights in priors],
        [Embedding(points, compute_gaussian(center, 0.15)) for center in centers],
        np.tile(np.array(centers)[:, None], column_count),
        [f"x{column}" for column in range(column_count)],
        np.full(column_count, period),
    )


@pytest.fixture
def figures(monkeypatch):
    """The saved figures by file name. They are not rendered, which takes most of the time."""
    saved = {}

    def record_figure(figure, path, **_):
        saved[Path(path).name] = figure
        Path(path).touch()

    monkeypatch.setattr(Figure, "savefig", record_figure)
    return saved


@pytest.fixture
def draw_figure(figures):
    def run(function, trace):
        function(Path("figure.png"), trace, "pkbr")
        return figures["figure.png"]

    return run


def get_lines(panel):
    return {line.get_label(): line.get_xydata() for line in panel.lines}


def join_titles(figure):
    return " ".join(
        [text.get_text() for text in figure.texts] + [a.get_title() for a in figure.axes]
    )


def test_stems_are_signed_weights_with_magnified_negative_axis(draw_figure):
    trace = create_trace()
    *panels, share_panel = draw_figure(draw_weights, trace).axes
    for panel, prior, truth in zip(panels, trace.priors, trace.true_states, strict=True):
        lines = get_lines(panel)
        assert [text.get_text() for text in panel.texts] == ["magnified ×10"]
        for label, sign, factor in (("β > 0: kept", 1, 1), ("β < 0: removed", -1, 10)):
            x, y = lines[label][1::3].T
            assert y == pytest.approx(factor * np.interp(x, POINTS, prior.weights))
            assert (sign * y).max() == pytest.approx(factor * (sign * prior.weights).max())
        ticks = [float(tick.get_text().replace("−", "-")) for tick in panel.get_yticklabels()]
        assert ticks == pytest.approx([0, prior.weights.max(), prior.weights.min()], rel=0.05)
        assert lines["true state"][0, 0] == pytest.approx(truth[0])
        assert "2.9% of Σ|β| removed" in panel.get_title()
    assert share_panel.patches[0].get_data().values == pytest.approx(trace.thresholded_shares)


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        (create_trace([3.0], negative_mass=0), "No weight is negative"),
        (replace(create_trace([3.0]), keeps_negative=True), "KBR keeps the negative weights"),
        (replace(create_trace([3.0], negative_mass=0), has_beta=False), "computes no β"),
    ],
)
def test_labels_claim_no_removal_without_thresholding(draw_figure, trace, expected):
    figure = draw_figure(draw_weights, trace)
    assert expected in join_titles(figure)
    assert "β < 0: removed" not in get_lines(figure.axes[0])


def test_predicted_weights_are_summed_in_bins(draw_figure):
    particles = Embedding(np.random.default_rng(0).normal(3, 0.5, 5000))
    trace = replace(create_trace([3.0]), priors=[particles], has_beta=False)
    (panel,) = draw_figure(draw_weights, trace).axes
    x, sums = get_lines(panel)["predicted weights, summed in bins"][1::3].T
    assert sums.sum() == pytest.approx(1, abs=0.005)
    assert x[sums.argmax()] == pytest.approx(3, abs=0.2)


def test_selected_steps_prefer_negative_weights_and_true_states():
    trace = create_trace([3.0] * 6)
    trace.priors[1] = Embedding(POINTS)
    trace.true_states[[0, 3]] = np.nan
    assert trace.select_steps(3) == [0, 2, 5]


def test_embeddings_peak_at_their_samples_modes(draw_figure):
    trace = create_trace()
    panels = draw_figure(draw_embeddings, trace).axes
    for index, (role, offset) in enumerate({"prior": -0.3, "posterior": 0.0}.items()):
        expected = trace.true_states[:, 0] + offset
        (image,) = panels[index].images
        grid = np.linspace(*image.get_extent()[2:], len(image.get_array()))
        assert grid[image.get_array().argmax(axis=0)] == pytest.approx(expected, abs=0.03)
        assert panels[index].lines[0].get_ydata() == pytest.approx(trace.true_states[:, 0])
        curves = [get_lines(panel)[role] for panel in panels[2:]]
        assert [c[c[:, 0].argmax(), 1] for c in curves] == pytest.approx(expected, abs=0.03)
    assert panels[0].images[0].get_array().min() < -0.02


def test_angles_are_contiguous_across_wrap_around(draw_figure):
    trace = create_trace([0.05], period=PERIOD)
    lines = get_lines(draw_figure(draw_weights, trace).axes[0])
    stems = lines["β > 0: kept"][:, 0]
    assert np.ptp(stems) < 2.5 and stems.min() < lines["true state"][0, 0] < stems.max()
    values, grid = get_lines(draw_figure(draw_embeddings, trace).axes[2])["prior"].T
    assert grid[values.argmax()] == pytest.approx(-0.25, abs=0.03)


@pytest.mark.parametrize("period", [0.0, PERIOD])
def test_binned_embedding_matches_kernel_sum(period):
    rng = np.random.default_rng(0)
    points, weights = rng.uniform(0, PERIOD, 200), rng.normal(0.5, 1, 200)
    grid = np.linspace(0, PERIOD, 500)
    differences = grid[:, None] - points
    if period:
        differences = np.angle(np.exp(1j * differences))
    expected = np.exp(-0.5 * (differences / 0.3) ** 2) @ weights
    actual = Marginal(points, weights, period).evaluate_embedding(grid, 0.3)
    assert actual == pytest.approx(expected / np.abs(expected).max(), abs=0.02)


@pytest.mark.parametrize("std", [0.02, 0.5])
def test_bandwidth_follows_posterior_width(std):
    points = np.linspace(0, PERIOD, 2048, endpoint=False)
    posterior = Marginal(points, compute_gaussian(0.0, std, points), PERIOD)
    assert 0.2 * std < select_bandwidth([posterior]) < std


def test_stem_count_is_bounded_and_extremes_are_kept():
    coordinates, weights = np.random.default_rng(0).normal(size=(2, 20_000))
    stems = Marginal(coordinates, weights).select_extremes(50)
    assert len(stems.weights) <= 100
    assert (stems.weights.min(), stems.weights.max()) == (weights.min(), weights.max())


@pytest.mark.parametrize(("function", "panel_count"), [(draw_weights, 5), (draw_embeddings, 12)])
def test_many_columns_special_names_hints_and_missing_states(draw_figure, function, panel_count):
    trace = create_trace([3.0], column_count=100)
    trace.names[0], trace.true_states[:] = r"$\bad{_$", np.nan
    posterior = trace.posteriors[0]
    trace.priors[0].points[:, 1] = 7.0
    points = np.vstack([trace.priors[0].points, trace.priors[0].points[30]])
    trace.posteriors[0] = Embedding(points, np.append(posterior.weights, 1.0))
    figure = draw_figure(function, trace)
    figure.draw_without_rendering()  # raises if the name is parsed as mathtext
    assert len(figure.axes) == panel_count
    assert "the first 4 of 100 state columns" in join_titles(figure)
    assert r"\$\bad{_\$" in (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel())
    assert not any("true state" in get_lines(panel) for panel in figure.axes)


def test_job_traces_kregbayes_member_and_logs_its_weight(kregbayes, store, figures, monkeypatch):
    def fit_with_member(model, recording, *, use_hints):
        runner = fit_filter(model, recording, use_hints=use_hints)
        model.kregbayes_ = fit_filter(KernelBayesFilter(), recording, use_hints=False).model
        model.choices_ = {"kregbayes.weight": 0.25}
        return runner

    monkeypatch.setattr(training, "fit_filter", fit_with_member)
    kregbayes(SMALL_JOB, "filter=kf save.model=false")
    (run,) = store.list_runs()
    assert run.data.metrics["kregbayes_weight"] == 0.25
    for name in ("beta_weights.png", "embeddings.png"):
        assert "kRegBayes member of kf, stacking weight 0.25" in join_titles(figures[name])
    assert pd.read_csv("out/beta_weights.csv")["beta"].min() < 0
