import gc

import pytest

from kregbayes.pipeline import startup


@pytest.fixture(autouse=True)
def reset_state(monkeypatch):
    monkeypatch.setattr(startup, "_state", startup._StartupState())


def test_collection_resumes_when_startup_finishes_and_is_not_paused_again():
    with startup.pause_collection_during_startup():
        assert not gc.isenabled()
        startup.finish_startup()
        assert gc.isenabled() and gc.get_freeze_count()
    with startup.pause_collection_during_startup():
        assert gc.isenabled()


def test_collection_resumes_after_invalid_override(kregbayes):
    kregbayes("sead=1", status=1)
    assert gc.isenabled()
