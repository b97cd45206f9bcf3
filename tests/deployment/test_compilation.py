"""Numba compiles once for each install, even one that its user cannot write to."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kregbayes
from tests.deployment.programs import IS_ROOT, build_environment, find_program, run_command

PROGRAM = """
import numpy as np
from kregbayes import Embedding, Gaussian

print(Embedding(np.zeros(1)).mmd(Embedding(np.ones(1)), Gaussian(bandwidth=1.0)))
"""


@pytest.fixture
def install(tmp_path):
    """A read-only copy of the package, with nothing compiled."""
    directory = tmp_path / "site" / "kregbayes"
    shutil.copytree(
        Path(kregbayes.__file__).parent, directory, ignore=shutil.ignore_patterns("__pycache__")
    )
    run_command("chmod", "-R", "a-w", directory)
    yield directory
    run_command("chmod", "-R", "u+w", directory)


def run_program(install, home, program=PROGRAM, **values):
    """The program's result, and whether it saved and whether it loaded any machine code."""
    # Without this capability, root is bound by file permissions like anyone else.
    prefix = (
        [find_program("util-linux", "setpriv"), "--bounding-set=-dac_override"] if IS_ROOT else []
    )
    variables = build_environment(
        HOME=str(home), PYTHONPATH=str(install.parent), NUMBA_DEBUG_CACHE="1"
    )
    variables.pop("XDG_CACHE_HOME", None)
    variables.pop("NUMBA_CACHE_DIR", None)
    output = run_command(*prefix, sys.executable, "-c", program, env=variables | values)
    return float(output.splitlines()[-1]), "data saved" in output, "data loaded" in output


def test_parallel_processes_populate_cache_in_home_directory(install, tmp_path):
    home = tmp_path / "home"
    with ThreadPoolExecutor() as pool:
        [result] = {result for result, *_ in pool.map(run_program, [install] * 3, [home] * 3)}
    assert list(home.rglob("*.nbc"))
    assert run_program(install, home) == (result, False, True)


def test_read_only_home_works_and_numba_cache_dir_is_used(install, tmp_path):
    home, cache = install / "home", str(tmp_path / "cache")
    result, has_saved, has_loaded = run_program(install, home)
    assert not has_saved and not has_loaded
    assert run_program(install, home, NUMBA_CACHE_DIR=cache) == (result, True, False)
    assert run_program(install, home, NUMBA_CACHE_DIR=cache) == (result, False, True)


def test_changed_callee_invalidates_cache_of_unchanged_caller(install, tmp_path):
    run_command("chmod", "-R", "u+w", install)
    module = "from kregbayes.inference.compiled import compiled\n{}\n@compiled\ndef {}(): return {}"
    caller = module.format("from kregbayes.inference.inner import inner", "outer", "inner()")
    (install / "inference" / "outer.py").write_text(caller)
    program = "from kregbayes.inference.outer import outer; print(outer())"
    for version in (1, 22):
        (install / "inference" / "inner.py").write_text(module.format("", "inner", version))
        assert run_program(install, tmp_path, program)[0] == version


def test_changed_constant_recompiles_and_a_pipeline_edit_does_not(install, tmp_path):
    run_command("chmod", "-R", "u+w", install)
    # The compiled function freezes `MAX_MAGNITUDE`, whose module has no compiled code.
    program = (
        "import numpy as np; from kregbayes.inference.columns import _is_too_large; "
        "print(int(_is_too_large(np.array([1e60]))))"
    )
    assert run_program(install, tmp_path, program) == (0, True, False)
    arrays = install / "inference" / "arrays.py"
    arrays.write_text(arrays.read_text() + "MAX_MAGNITUDE = 1e50\n")
    assert run_program(install, tmp_path, program) == (1, True, False)
    (install / "pipeline" / "added.py").write_text("VALUE = 1\n")
    assert run_program(install, tmp_path, program) == (1, False, True)
