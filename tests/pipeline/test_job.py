import json
import shutil
from pathlib import Path

from kregbayes.pipeline.job import Job


def test_record_of_release_round_trips_with_the_same_keys():
    shutil.copytree(Path(__file__).parents[1] / "saved_outputs/release-0.1.0/sweep", "sweep")
    expected = json.loads(Path("sweep/job.json").read_text())
    job = Job.read(Path("sweep"))
    job.write()
    assert json.loads(Path("sweep/job.json").read_text()) == expected
    assert job.folder == Path("sweep") and len(job.list_current_jobs()) == 2
