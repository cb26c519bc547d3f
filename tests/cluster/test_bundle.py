import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from rlsys import InputError
from rlsys.cluster import bundle as bundling
from rlsys.commands.upload import Upload
from rlsys.job.code import code_hashes
from rlsys.job.load import build_job

JOB = {"env": {"id": "world:World-v0"}}


def upload(folder, overrides=None, bundle=None):
    """Unpack what a job uploads, and return the names, the folder and the job's variables."""
    if bundle is None:
        bundle = bundling.Bundle()
        bundle.add_job(build_job(JOB, folder, overrides))
    with bundle.runtime_env() as found, zipfile.ZipFile(found["working_dir"]) as archive:
        archive.extractall(folder.parent / "node")
        return set(archive.namelist()), folder.parent / "node", found["env_vars"]


def test_every_file_is_uploaded_or_named(project, caplog, monkeypatch):
    monkeypatch.setattr(bundling, "MAX_BUNDLE_BYTES", 20 * 2**20)
    sent = {
        "world.py": "def step():\n    import parts",
        "neighbour.py": "",
        "parts/__init__.py": "",
        "parts/large.bin": "x" * 2**21,
        "parts/venv/level.txt": "",
        "maps/one.txt": "",
        "nested.txt": "",
        ".gitignore": "*.txt",
    }
    left = ["parts/.env", "parts/huge.bin", "signal.py", "numpy.py", "table.csv", "../above.txt"]
    folder = project({**sent, **dict.fromkeys(left, "")})
    os.truncate(folder / "parts/huge.bin", 20 * 2**20)
    (folder / "parts/broken").symlink_to("nowhere")
    (folder / "parts/circle").symlink_to(".")
    options = {"maps": "maps", "levels": [{"file": "nested.txt"}], "far": "../above.txt"}
    names, _, _ = upload(folder, {"env.options": options, "runtime.files": [".gitignore"]})
    assert names >= {*sent, "rlsys/jobs/cartpole.toml"}
    for name in (*left, "parts/broken", "parts/circle"):
        assert name not in names
        assert f"project/{name}" in caplog.text
    assert not any(name in caplog.text for name in sent)


def test_a_library_on_the_path_is_not_uploaded(project):
    library = {"library.py": "", "library-1.dist-info/RECORD": "library.py,,"}
    sys.path.append(str(project(library, "target")))
    names, _, _ = upload(project({"world.py": "import library, numpy"}))
    assert "world.py" in names
    assert not any(name.startswith(("library", "numpy")) for name in names)


def test_names_that_collide_are_refused(project):
    folder = project({"world.py": "", "signal.py": "", "map.txt": "a"})
    with pytest.raises(InputError, match="would hide the module 'signal'"):
        upload(folder, {"runtime.files": ["signal.py"]})
    Path("map.txt").write_text("b")
    with pytest.raises(InputError, match=r"would both be uploaded as map\.txt"):
        upload(folder, {"runtime.files": ["map.txt"], "env.options.map": "map.txt"})


def test_a_sweep_uploads_what_only_its_grid_names(project):
    folder = project({"job.toml": '[env]\nid = "CartPole-v1"', "body.py": ""})
    parameters = {"job": "project/job.toml", "grid": ['policy.body=["mlp", "body:make"]']}
    assert "body.py" in upload(folder, bundle=Upload("sweep", parameters).bundle)[0]


def test_a_node_finds_the_same_code_and_the_secret_though_no_part_holds_it(project, monkeypatch):
    monkeypatch.setenv("KEY", secret := "open${HOME}sesame")
    folder = project({"world.py": "def step():\n    from parts import a", "parts/a.py": ""})
    options = {"api_key": {"from_env": "KEY"}}
    names, node, variables = upload(folder, {"env.options": options})
    assert "sesame" not in str(variables)
    assert not any(b"sesame" in (node / name).read_bytes() for name in names if "/" not in name)
    program = (
        "from pathlib import Path; from rlsys.job import code, secrets\n"
        f"print(secrets.revealed({options}), code.code_hashes(['world:A'], Path.cwd()))"
    )
    shown = subprocess.check_output([sys.executable, "-c", program], cwd=node, env=variables)
    expected = {"api_key": secret}, code_hashes(["world:A"], folder)
    assert shown.decode().strip() == "{} {}".format(*expected)


def test_a_job_file_is_never_said_to_be_left_out(project, caplog):
    upload(project({"world.py": "", "job.toml": '[env]\nid = "world:World-v0"'}))
    assert "job.toml" not in caplog.text
    upload(project({"levels.toml": "size = 3"}))
    assert "levels.toml" in caplog.text and "job.toml" not in caplog.text


@pytest.mark.parametrize(
    ("resource", "remedy"),
    [
        ("object_store_memory=1e9", "Remove it"),
        ("memory=4", "bytes"),
        ("GPU=1.5", "whole ones"),
        ("spot=1e-6", "Raise it"),
    ],
)
def test_what_ray_cannot_reserve_is_refused_before_any_upload(resource, remedy):
    parameters = {"job": "cartpole", "settings": [f"runtime.resources.{resource}"]}
    with pytest.raises(InputError, match=f"runtime.resources.* cannot be .*{remedy}"):
        Upload("evaluate", parameters)
