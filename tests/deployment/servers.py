"""The Compose file's two servers, as plain processes on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
import yaml

from tests.deployment.programs import (
    IS_ROOT,
    REPOSITORY,
    SCRIPTS,
    build_environment,
    find_program,
    run_command,
)
from tests.pipeline.harness import find_free_port, start_process, wait_until

COMPOSE_FILE = REPOSITORY / "docker" / "compose.yaml"
SERVICES = yaml.safe_load(COMPOSE_FILE.read_bytes())["services"]
SPECIAL_PASSWORD = 'p@ss:w/o?r#d %41 $HOME "\\é'


@contextmanager
def start_postgres():
    """Yields the environment variables that connect a client to a new, empty database."""
    # Debian keeps the server's programs off PATH.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    programs = find_program("PostgreSQL", "initdb", extra_directories=debian).resolve().parent
    settings = SERVICES["postgres"]["environment"]
    client = {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(find_free_port()),
        "PGPASSWORD": SPECIAL_PASSWORD,
    }
    client |= {"PGUSER": settings["POSTGRES_USER"]}
    # PostgreSQL cannot run as root, and no other user can enter pytest's directories.
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory, "env": build_environment(**client)}
        Path(directory, "password").write_text(SPECIAL_PASSWORD, encoding="utf-8")
        if IS_ROOT:
            options["user"] = "nobody"
            for path in (directory, Path(directory, "password")):
                shutil.chown(path, "nobody")
        run_command(
            *(programs / "initdb", "--pgdata=data", "--no-sync", "--encoding=UTF8", "--no-locale"),
            *("--auth=scram-sha-256", "--pwfile=password", f"--username={client['PGUSER']}"),
            **options,
        )
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", "", "-F"]
        with start_process(command, **options) as server:
            ready = [programs / "pg_isready", "--quiet"]
            wait_until(lambda: subprocess.call(ready, **options) == 0, server)
            run_command(programs / "createdb", settings["POSTGRES_DB"], **options)
            try:
                yield client | {"PGDATABASE": settings["POSTGRES_DB"]}
            finally:
                # Unlike a kill, this frees its shared memory.
                server.send_signal(signal.SIGINT)
                server.wait()


@contextmanager
def start_tracking_server(database, directory):
    """Yields the URI of a server run by the Compose file's own command line."""
    service, port = SERVICES["mlflow"], find_free_port()
    tracking_uri = f"http://127.0.0.1:{port}"
    # Of an option that is given twice, the last counts.
    command = [*service["entrypoint"], *service["command"], "--host=127.0.0.1", f"--port={port}"]
    variables = service["environment"] | {
        k: database[k] for k in ("PGHOST", "PGPORT", "PGPASSWORD")
    }
    variables["PATH"] = os.pathsep.join([str(SCRIPTS), os.environ["PATH"]])
    log = directory / "server.log"

    def is_healthy():
        assert server.poll() is None, log.read_text()
        with suppress(requests.ConnectionError):
            return requests.get(f"{tracking_uri}/health", timeout=240).ok

    with (
        log.open("w") as output,
        start_process(
            command, cwd=directory, env=build_environment(**variables), stdout=output
        ) as server,
    ):
        wait_until(is_healthy)
        yield tracking_uri
