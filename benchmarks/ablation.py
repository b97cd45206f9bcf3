"""What each member of `AutoFilter` gains: `python -m benchmarks.ablation DIRECTORY...`."""

import argparse
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import score_estimates
from benchmarks.recordings import read_splits
from benchmarks.speed.measuring import print_table
from kregbayes import AutoFilter
from kregbayes.filters.auto.screening import DEFAULT_MEMBERS
from kregbayes.filters.auto.stacking import stack_members


class AblatedFilter(AutoFilter):
    """Keeps its fitted candidates, so that they can be stacked again."""

    def _select_members(self, context):
        self.context, self.candidates = context, []
        self.selection = super()._select_members(context)
        return self.selection

    def _fit_member(self, candidate, context):
        self.candidates.append(super()._fit_member(candidate, context))
        return self.candidates[-1]

    def exclude_member(self, name):
        """Stack all other candidates."""
        moments = self.selection.moments
        members = {k: x for k, x in zip(moments, self.candidates, strict=True) if k != name}
        others = {key: moments[key] for key in members}
        selection = stack_members(members, others, self.context.stacking_validation)
        self._fit_selection(self.context, selection)


def measure_gains(directory):
    training, test = read_splits(directory)
    model = AblatedFilter().fit(*training)

    def compute_nmse():
        return score_estimates(model.filter(*test[1:]), np.vstack(test[0]))[0]

    nmse, choices, ratios = compute_nmse(), model.choices_, dict.fromkeys(DEFAULT_MEMBERS, "")
    for name in ratios:
        if choices.get(f"{name}.weight"):
            model.exclude_member(name)
            ratios[name] = compute_nmse() / nmse
    return directory.name, *ratios.values()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="with train.csv and test.csv")
    directories = parser.parse_args().directories
    threadpool_limits(1)
    header = ["Recording", *(f"`{name}`" for name in DEFAULT_MEMBERS)]
    print_table(header, map(measure_gains, directories))


if __name__ == "__main__":
    main()
