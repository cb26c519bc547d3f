import subprocess
import sys
from pathlib import Path

from commands import ROOT


def test_imports_point_one_way_and_ray_stays_in_its_folder():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_training_and_collecting_start_without_what_they_seldom_need():
    program = "import sys, rlsys; rlsys.train, rlsys.collect; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "pydantic" in loaded
    assert not {*loaded} & {"torch", "ray", "scipy", "matplotlib", "pandas"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rlsys", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "transformers", "pydantic", "matplotlib", "pyarrow"}
