"""A hint model for the tables of `simulate_table`, which the tests load with -cd."""

from kregbayes import HintModel


class Decay(HintModel):
    def __init__(self, factor):
        self.factor = factor

    def predict(self, state, control, elapsed):
        return self.factor * state + [0.3 * control[0], 0]
