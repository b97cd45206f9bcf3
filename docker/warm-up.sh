#!/bin/sh
# Run small jobs while the image is built, so that it contains their bytecode and machine code.
set -eu
directory=$(mktemp -d)
cd "$directory"

kregbayes
kregbayes -m filter=kregbayes,kbr,kf,ukf,regbayes dataset.train_size=200
kregbayes -m filter=auto,pkbr smooth=true forecast=2 dataset.train_size=200
kregbayes -m filter=auto,kregbayes dataset=camera dataset.cache=frames dataset.train_size=40 \
    dataset.validation_size=20 dataset.test_size=20

# Users' tables take other paths: several states, controls, uneven times and gaps.
python - <<'END'
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=(600, 2)).cumsum(0), columns=["state_x", "state_y"])
table["time"] = rng.uniform(0.5, 1.5, 600).cumsum()
table["ctrl_push"] = table.state_x.diff().fillna(0) + rng.normal(size=600)
table[["obs_x", "obs_y"]] = table[["state_x", "state_y"]] + rng.normal(size=(600, 2))
table.loc[::50, "obs_x"] = np.nan
table.to_csv("train.csv", index=False)
END
kregbayes -m experiment=compare dataset=csv dataset.train=train.csv

# The server's modules. Importing psycopg also fails the build if it cannot load libpq.
python -W ignore -c "import mlflow.cli, mlflow.server.fastapi_app, psycopg"

rm -r "$directory"
