import os
from types import SimpleNamespace

import pyarrow.fs
import pytest

from rlsys.store.folder import Folder
from rlsys.store.manifest import latest


class Bucket:
    """An object store in a local folder, which lists as Google's does and fails on cue."""

    def __init__(self, root):
        self.root, self.uri = root, f"gs://{root.parent.name}"
        self.calls, self.written, self.read, self.slept_s = 0, 0, [], 0.0
        #: Called with each request's verb and path. It may raise.
        self.before = lambda verb, path: None
        self._disk = pyarrow.fs.LocalFileSystem()

    def from_uri(self, uri):
        return self, f"{self.root}{uri.removeprefix(self.uri)}"

    def sleep(self, seconds):
        self.slept_s += seconds

    def get_file_info(self, what):
        self._request("list", what)
        found = self._disk.get_file_info(what)
        return [info for info in found if info.is_file] if isinstance(found, list) else found

    def open_input_stream(self, path, **options):
        self._request("read", path)
        file = self._disk.open_input_stream(path, **options)
        self.read.append(path)
        return file

    def open_output_stream(self, path, **_):
        self._disk.create_dir(path.rpartition("/")[0])
        bucket, file = self, self._disk.open_output_stream(path, compression=None)

        class Stream:
            def __enter__(self):
                return self

            def write(self, data):
                file.write(data[:1])
                bucket._request("write", path)
                file.write(data[1:])
                bucket.written += len(data)

            def __exit__(self, *_):
                file.close()

        return Stream()

    def delete_file(self, path):
        self._request("delete", path)
        self._disk.delete_file(path)

    def _request(self, verb, path):
        self.calls += 1
        self.before(verb, path)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    bucket = Bucket(tmp_path / "bucket")
    monkeypatch.setattr(pyarrow.fs, "FileSystem", bucket)
    monkeypatch.setattr("rlsys.store.outage._answered", set())
    clock = SimpleNamespace(sleep=bucket.sleep, monotonic=lambda: bucket.slept_s)
    monkeypatch.setattr("rlsys.store.outage.time", clock)
    monkeypatch.setattr("rlsys.store.live.BEAT_S", 1e6)  # Tests count requests, and fail some.
    return bucket


@pytest.fixture
def no_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def tiny_job(job_file):
    """Each iteration is 20 steps and a checkpoint."""
    runtime = {"checkpoint_every_s": 0}
    return job_file(tables={"steps": 100, "rollout": {"episodes": 2}, "runtime": runtime})


@pytest.fixture
def unlist_parts():
    """Leave a dataset as a driver does that is killed before it has listed any part."""

    def unlist(out):
        manifest = latest(Folder(out))
        manifest.files.clear()
        manifest.content.update(parts={}, complete=False)
        for path in out.glob("_manifests/*"):
            path.write_bytes(manifest.to_bytes())

    return unlist
