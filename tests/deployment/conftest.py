import sys

import pytest

from tests.deployment.programs import REPOSITORY, run_command


@pytest.fixture(scope="session")
def sdist(tmp_path_factory):
    """The source distribution, unpacked."""
    directory = tmp_path_factory.mktemp("sdist")
    run_command(
        sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", directory, cwd=REPOSITORY
    )
    [archive] = directory.iterdir()
    run_command("tar", "-xf", archive, cwd=directory)
    return directory / archive.name.removesuffix(".tar.gz")


@pytest.fixture(scope="session")
def wheel(sdist, tmp_path_factory):
    """Built from the source distribution, which must therefore be complete."""
    directory = tmp_path_factory.mktemp("wheel")
    run_command(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory, cwd=sdist
    )
    [path] = directory.iterdir()
    return path
