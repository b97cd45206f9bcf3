from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from kregbayes.datasets.camera import Camera


def compute_camera_digests(cache):
    return Camera(60, 2, 2, cache=str(cache)).load(0).digests


@pytest.mark.extended
def test_parallel_jobs_reuse_the_cache_and_corrupt_files_are_rendered_again(tmp_path):
    (tmp_path / "file").touch()
    uncached, cache = compute_camera_digests(tmp_path / "file" / "unwritable"), tmp_path / "cache"
    with ProcessPoolExecutor(3, mp_context=get_context("spawn")) as pool:
        jobs = [pool.submit(Camera(60, 2, 2, cache=str(cache)).load, 0) for _ in range(3)]
        assert [job.result().digests for job in jobs] == [uncached] * 3
    files = sorted(cache.iterdir())
    inodes = [file.stat().st_ino for file in files]
    assert len(files) == 4
    assert compute_camera_digests(cache) == uncached
    assert [file.stat().st_ino for file in files] == inodes, "nothing was rendered again"
    files[0].write_bytes(files[0].read_bytes()[:-100])
    files[1].write_bytes(files[1].read_bytes().replace(b"\xc4", b"\x00"))
    files[2].write_bytes(b"")
    assert compute_camera_digests(cache) == uncached
