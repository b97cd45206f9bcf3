"""The entry point."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from kregbayes.pipeline import terminal
from kregbayes.pipeline.errors import format_error
from kregbayes.pipeline.signals import Interrupted, handle_signals
from kregbayes.pipeline.startup import pause_collection_during_startup
lazy from kregbayes.pipeline.config.invocation import parse_command_line
lazy from kregbayes.pipeline.stages.log import run_log_stage
lazy from kregbayes.pipeline.stages.single_job import run_single_job
lazy from kregbayes.pipeline.sweeps.sweep import run_sweep

USAGE = """\
kregbayes: learn a Bayesian filter from recordings, and track it in MLflow.

Usage: kregbayes [-m] [-cd CONFIG_DIR] [KEY=VALUE ...]

  kregbayes                                             try it on a toy system
  kregbayes dataset=csv dataset.train=train.csv dataset.test=test.csv
  kregbayes stage=train dataset=csv dataset.train=train.csv output_dir=out
  kregbayes stage=predict model=out/model dataset=csv dataset.test=new.csv
  kregbayes -m experiment=compare dataset=csv dataset.train=train.csv
  kregbayes -m filter=kbr,pkbr seed='range(10)' hydra/launcher=joblib
  mlflow ui                                             browse the runs

dataset     toy, camera, csv (columns state_*, obs_*, ctrl_*, sequence, time;
            or name yours: dataset.states=[x,y] dataset.observations=[a,b])
filter      auto, latent, kregbayes, pkbr, kbr, kf; with equations ekf, ukf,
            particle, regbayes. Parameters: filter.members=[hmm,kf] and others
stage       all, train, evaluate, predict; log sends saved results to MLflow
model       a saved model's directory, or a runs:/ or models:/ URI
experiment  toy, camera, compare (grids);  sweep=kernel, sweep=ridges (searches)
also        seed=0 output_dir=out smooth=true forecast=20 tracking.uri=URL

-m sweeps over a,b,c values. --cfg job lists every key. See also --hydra-help.
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal's encoding may lack a character
    if {"-h", "--help"} & set(arguments):
        print(USAGE, end="")
        return 0
    if "--version" in arguments:
        print("kregbayes", version("kregbayes"))
        return 0
    try:
        with handle_signals(), pause_collection_during_startup(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.print_warning(
                f"Note: {message}"
            )
            return _dispatch(arguments)
    except Interrupted as interruption:
        terminal.print_warning("Stopped.")
        return 128 + interruption.signal
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        terminal.print_warning(f"Error: {format_error(error)}")
        return 1


def _dispatch(arguments: Sequence[str]) -> int:
    with parse_command_line(arguments) as invocation:
        if invocation.print_config():
            return 0
        if invocation.config.stage == "log":
            return run_log_stage(invocation)
        return run_sweep(invocation) if invocation.is_sweep else run_single_job(invocation)
