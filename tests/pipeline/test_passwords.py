"""The password of a tracking URI reaches the server, and no file, run or message."""

import base64
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import make_url

from kregbayes.pipeline.job import Job
from kregbayes.pipeline.passwords import encode_password, redact_passwords, register_passwords
from tests.pipeline.harness import find_free_port, read_files

PASSWORDS = ["alpha7 omega9", "alpha7,omega9", "alpha7@omega9", "alpha7:'\"\\=é omega9"]


@pytest.mark.parametrize("password", PASSWORDS)
def test_server_receives_exact_password(kregbayes, password):
    headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers.append(self.headers["Authorization"])
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        uri = f"http://ann:{password}@127.0.0.1:{server.server_port}"
        result = kregbayes("filter=kf", [f"tracking.uri={uri}"], status=1)
        server.shutdown()
    assert base64.b64decode(headers[0].split()[1]).decode("latin-1") == f"ann:{password}"
    assert "ann:***@127.0.0.1" in result.err and "omega9" not in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["tracking.uri=postgresql://ann:alpha7 omega9@127.0.0.1:{port}/runs"],
        ["tracking.uri=postgresql://ann:alpha7@omega9@127.0.0.1:{port}/runs"],
        ["tracking.uri=postgresql://ann@127.0.0.1:{port}/runs?password=alpha7 #omega9"],
        ["tracking.uri=postgresql://ann:alpha7", "omega9@127.0.0.1:{port}/runs"],
        ["tracking.uri=http://ann:alpha7[omega9]@127.0.0.1:{port}"],
        ["tracking.uri=http://ann:alpha7@ omega9/x@127.0.0.1:{port}"],
        ["tracking.uri=ann:alpha7 omega9@127.0.0.1:{port}"],
        ["tracking={{uri:'postgresql://ann:alpha7 omega9@127.0.0.1:{port}/runs'}}"],
        ["tracking.url=postgresql://ann:alpha7#omega9@127.0.0.1:{port}/runs"],
    ],
)
@pytest.mark.parametrize("mode", ["", "-m"], ids=["job", "sweep"])
def test_error_message_has_no_part_of_password(kregbayes, arguments, mode):
    arguments = [argument.format(port=find_free_port()) for argument in arguments]
    result = kregbayes("filter=kf", mode, arguments, status=1)
    assert not [part for part in ("alpha7", "omega9") if part in result.out + result.err]


def test_printed_config_has_no_password(kregbayes):
    result = kregbayes("--cfg all", ["tracking.uri=http://ann:alpha7 omega9@127.0.0.1:1"])
    assert "uri: null" in result.out and "omega9" not in result.out


def test_password_that_is_a_common_word_is_masked_only_in_its_uri():
    assert register_passwords("postgresql://ann:results@127.0.0.1/results")
    assert redact_passwords("results: postgresql://ann:results@127.0.0.1/results") == (
        "results: postgresql://ann:***@127.0.0.1/results"
    )


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(st.characters(min_codepoint=32, max_codepoint=126, exclude_characters="/?#[]%")))
def test_both_parsers_read_the_encoded_password(characters):
    password = f"<{characters}>"
    uri = f"postgresql://ann:{password}@127.0.0.1:5432/runs"
    assert register_passwords(uri)
    assert redact_passwords(f"at {uri} now") == "at postgresql://ann:***@127.0.0.1:5432/runs now"
    encoded = encode_password(uri)
    assert make_url(encoded).password == unquote(urlsplit(encoded).password) == password


@pytest.mark.parametrize("template", ["tracking.uri={}", "tracking={{uri:'{}'}}"])
def test_password_of_superseded_override_is_in_no_file(kregbayes, store, template):
    superseded = template.format("http://ann:alpha7 omega9@127.0.0.1:1")
    kregbayes("-m filter=kf", [superseded, f"tracking.uri={store.uri}"])
    assert store.list_statuses() == ["FINISHED"] * 2
    assert not [name for name, content in read_files(Path()).items() if b"omega9" in content]


@pytest.mark.parametrize(
    "template",
    [
        "+hydra.job.env_set.MLFLOW_TRACKING_URI='{}'",
        "tracking.uri={} hydra.job.env_copy=[MLFLOW_TRACKING_URI]",
    ],
)
def test_password_in_job_environment_is_rejected(kregbayes, monkeypatch, template):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    result = kregbayes("-m filter=kf", template.format("http://ann:omega9@127.0.0.1:1"), status=1)
    assert "MLFLOW_TRACKING_URI has a password" in result.err and "omega9" not in result.err
    assert not Path("multirun").exists()


def test_record_has_redacted_arguments_and_tags(tmp_path):
    argument = "dataset.source=postgresql://ann:sigma5@127.0.0.1/rows"
    Job(tmp_path, "name", {}, [argument], {"command": argument}).write()
    assert "sigma5" not in (tmp_path / "job.json").read_text()


@pytest.mark.parametrize("password", ["alpha7#omega9", "alpha7/omega9", "57/[omega9]?"])
def test_database_password_may_have_reserved_characters(password):
    uri = f"postgresql+psycopg2://ann:{password}@127.0.0.1/runs"
    assert register_passwords(uri)
    assert redact_passwords(uri) == "postgresql+psycopg2://ann:***@127.0.0.1/runs"
    encoded = encode_password(uri)
    assert make_url(encoded).password == unquote(urlsplit(encoded).password) == password


def test_at_sign_in_path_after_port_is_no_password():
    uri = "http://127.0.0.1:8000/user/me@lab.org/proxy/5000"
    assert not register_passwords(uri)
    assert encode_password(uri) == redact_passwords(uri) == uri


def test_invalid_override_with_database_uri_does_not_import_sqlalchemy():
    script = (
        "import sys; from kregbayes.pipeline.command import main\n"
        "assert main(['sead=1', 'tracking.uri=postgresql://ann:a#b@127.0.0.1/runs']) == 1\n"
        "assert 'sqlalchemy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
