"""The Compose file, as Docker Compose itself reads it, and the image's pinned versions."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.deployment.programs import (
    PROJECT,
    REPOSITORY,
    build_environment,
    run_command,
    skip_or_fail,
)
from tests.deployment.servers import COMPOSE_FILE, SERVICES, SPECIAL_PASSWORD


@pytest.fixture
def read_config(tmp_path):
    """The command that resolves the file, with tmp_path/.env in place of the user's own."""
    (tmp_path / ".env").touch()
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]):
            answer = subprocess.run([*compose, "config", "--help"], capture_output=True)
            if b"--format" in answer.stdout:
                files = ["--file", COMPOSE_FILE, "--env-file", tmp_path / ".env"]
                return [*compose, *files, "--profile=job", "config", "--format=json"]
    return skip_or_fail("Docker Compose 2 or later is not installed.")


@pytest.fixture
def config(read_config, tmp_path):
    (tmp_path / ".env").write_text(f"POSTGRES_PASSWORD='{SPECIAL_PASSWORD}'\n", encoding="utf-8")
    return json.loads(run_command(*read_config))


def test_password_is_required(read_config):
    rejection = subprocess.run(read_config, env=build_environment(), capture_output=True, text=True)
    assert rejection.returncode != 0
    assert "POSTGRES_PASSWORD" in rejection.stderr


def test_password_is_passed_unchanged_only_to_both_servers(config):
    services = config["services"]
    escaped = SPECIAL_PASSWORD.replace("$", "$$")  # as Compose prints it
    assert services["postgres"]["environment"].pop("POSTGRES_PASSWORD") == escaped
    assert services["mlflow"]["environment"].pop("PGPASSWORD") == escaped
    assert SPECIAL_PASSWORD[:8] not in json.dumps(config)


def test_ports_are_published_only_on_loopback(config):
    ports = [port for service in config["services"].values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"]


def test_each_service_has_one_volume_and_data_is_read_only(config):
    for service in config["services"].values():
        writable = [mount for mount in service["volumes"] if not mount.get("read_only")]
        assert [mount["type"] for mount in writable] == ["volume"]
    build = config["services"]["job"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()


@pytest.mark.parametrize(
    ("data_directory", "expected_source"),
    [
        ("", "docker/data"),
        ("recordings", "docker/recordings"),
        ("results", "docker/results"),  # also the name of a volume
        ("recordings/day1", "docker/recordings/day1"),
        ("my recordings", "docker/my recordings"),
        ("./recordings", "docker/recordings"),
        ("../recordings", "recordings"),
        ("/path/to/recordings", "/path/to/recordings"),
        ("/path/to/my recordings", "/path/to/my recordings"),
        ("/path/to/12:30", "/path/to/12:30"),
        ("~/recordings", Path.home() / "recordings"),
    ],
)
def test_data_dir_is_a_bind_mount_relative_to_the_compose_file(
    read_config, tmp_path, data_directory, expected_source
):
    variables = f"POSTGRES_PASSWORD=password\nDATA_DIR={data_directory}\n"
    (tmp_path / ".env").write_text(variables, encoding="utf-8")
    mounts = json.loads(run_command(*read_config, cwd=tmp_path))["services"]["job"]["volumes"]
    [mount] = [mount for mount in mounts if mount["target"] == "/data"]
    assert mount["type"] == "bind"
    assert Path(mount["source"]) == REPOSITORY / expected_source
    assert mount["read_only"]
    # Compose 5 omits this key when it is true.
    assert mount["bind"].get("create_host_path", True)


def test_no_variable_determines_the_type_of_a_mount():
    mounts = [mount for service in SERVICES.values() for mount in service["volumes"]]
    assert [mount for mount in mounts if isinstance(mount, str) and "$" in mount] == []


def test_image_runs_the_minimum_python_version():
    python_version = PROJECT["requires-python"].removeprefix(">=")
    dockerfile = (REPOSITORY / "docker" / "Dockerfile").read_text(encoding="utf-8")
    assert f"ARG BASE_IMAGE=python:{python_version}-" in dockerfile


def test_image_pins_every_dependency_within_its_bounds():
    lines = (REPOSITORY / "docker" / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for text in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["postgres"]:
        requirement = Requirement(text)
        assert requirement.name in pins and pins[requirement.name] in requirement.specifier, (
            f"make pins: {text}"
        )
