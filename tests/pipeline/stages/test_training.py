import pandas as pd

from kregbayes import load


def test_validation_uses_the_engine_of_the_final_fit(kregbayes):
    pd.read_csv("train.csv")[:70].to_csv("train.csv", index=False)
    data = "dataset=csv dataset.train=train.csv dataset.test=test.csv output_dir=out"
    kregbayes(data, "filter=pkbr filter.direct_hint_weight=0 validation_share=0.3")
    assert load("out/model").choices_["engine"] == "inducing"
    # The exact engine, which the 49 fitted rows alone would select, has one β for each of them.
    assert pd.read_csv("out/beta_weights.csv").groupby("step").size().max() != 49
