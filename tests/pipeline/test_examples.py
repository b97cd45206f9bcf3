"""The commands in the manual and in --help run, each page's in order, on small data."""

import re
import shlex

import pytest

from kregbayes.pipeline.command import USAGE
from kregbayes.pipeline.config.invocation import parse_command_line
from kregbayes.pipeline.config.overrides import get_override_key
from tests.pipeline.harness import simulate_table
from tests.test_docs import PAGES, find_code_blocks


def parse_commands(script):
    lines = re.findall(r"^(?:\.venv/bin/)?kregbayes\b(.*)", script.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


EXAMPLES = {page: parse_commands("".join(find_code_blocks(page, "sh"))) for page in PAGES}
EXAMPLES["--help"] = parse_commands(
    "\n".join(re.findall(r"^  (kregbayes.*?)(?:  .*)?$", USAGE, re.M))
)


def shrink_arguments(arguments):
    """The same command with few rows, seeds and trials, in this process."""
    # This also rejects an unknown key of the launcher, which is replaced below.
    with parse_command_line(arguments) as invocation:
        dataset, sweeper = invocation.config.dataset, invocation.config.hydra.sweeper
        sizes = {"train_size": 50, "validation_size": 20, "test_size": 20}
        small_overrides = {f"dataset.{key}": rows for key, rows in sizes.items() if key in dataset}
        if invocation.is_sweep:
            small_overrides |= {"seed": 0, "hydra/launcher": "basic"}
        if "n_trials" in sweeper:
            small_overrides["hydra.sweeper.n_trials"] = 2
    # Other tests draw the figures, which would take most of the time here.
    small_overrides["save.figures"] = "false"
    kept = [
        a
        for a in arguments
        if get_override_key(a) not in small_overrides and "hydra.launcher." not in a
    ]
    return kept + [f"{key}={value}" for key, value in small_overrides.items()]


@pytest.mark.parametrize("page", [page for page in EXAMPLES if EXAMPLES[page]])
def test_documented_commands_finish(page, kregbayes, store, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for seed, name in enumerate(["train", "test", "new"]):
        table = simulate_table(60, seed)
        table["hint_x"] = table["state_x"][::5]
        table = table.filter(regex="^(?!state)") if name == "new" else table
        table.to_csv(f"{name}.csv", index=False)
    table = simulate_table(60, seed=3).rename(columns={"state_y": "state_heading"})
    for name, pattern in ("truth", "time|state"), ("sensors", "time|obs|ctrl"):
        table.filter(regex=pattern).to_csv(f"{name}.csv", index=False)
    for arguments in EXAMPLES[page]:
        if any("RUN_ID" in argument for argument in arguments):
            *_, run = (run for run in store.list_runs() if "model" in store.list_files(run))
            arguments = [argument.replace("RUN_ID", run.info.run_id) for argument in arguments]
        kregbayes(arguments if "--help" in arguments else shrink_arguments(arguments))
    assert set(store.list_statuses()) == {"FINISHED"}
