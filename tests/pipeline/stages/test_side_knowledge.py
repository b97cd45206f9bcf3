"""`dataset.bounds` and `filter.hint_model` on the command line."""

import pandas as pd

from kregbayes import load
from kregbayes.pipeline.serving import ServedFilter
from tests.pipeline.harness import PLUGINS

DATA = "dataset=csv dataset.test=test.csv save.figures=false"
TRAINING = "dataset.train=train.csv validation_share=0"
HINT_MODEL = "filter.hint_model._target_=hint_models.Decay"


def test_bounds_and_hint_model_reach_the_saved_model(kregbayes):
    table = pd.read_csv("train.csv")[:100]  # with more rows, a learned model is as accurate
    table.assign(state_x=table["state_x"].clip(-0.5)).to_csv("train.csv", index=False)
    bounds = "dataset.bounds={state_x:[-0.5,null]}"
    arguments = "filter=bootstrap filter.hint_model.factor=0.9 output_dir=out"
    kregbayes(PLUGINS, DATA, TRAINING, HINT_MODEL, bounds, arguments)
    model, estimates = load("out/model"), pd.read_csv("out/estimates.csv")
    assert model.hint_model.factor == 0.9 and model.choices_["hint_model.weight"] > 0
    served = ServedFilter(model).predict(pd.read_csv("test.csv"))
    assert estimates["state_x_lower"].min() == served["state_x_lower"].min() == -0.5

    evaluation = "stage=evaluate model=out/model"
    kregbayes(PLUGINS, DATA, HINT_MODEL, bounds, evaluation, "output_dir=again")
    pd.testing.assert_frame_equal(pd.read_csv("again/estimates.csv"), estimates)
    result = kregbayes(DATA, "dataset.bounds={0:[0,1]}", evaluation, status=1)
    assert "not trained with these bounds for state_x" in result.err
    result = kregbayes(DATA, TRAINING, bounds, "filter=kf")
    assert "filter=kf cannot use dataset.bounds" in result.err
