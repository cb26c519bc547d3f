"""Features plug in: a plain job needs none of them."""

import re
import shutil
import subprocess
import sys

import pytest
from commands import ROOT

import rlsys

FEATURES = ("exploring", "language", "cloning", "distillation", "curriculum", "planning", "lm")
PLAIN_JOB = """
import sys, rlsys
open("job.toml", "w").write('steps = 1\\nenv.id = "CartPole-v1"\\nrollout.lanes = 2')
rlsys.train("job.toml", workers=0, out="run")
assert rlsys.evaluate("run", scenarios=2, workers=0)["return"] > 0
assert rlsys.load_policy("run")([0.0] * 4) in (0, 1)
rlsys.collect("run", episodes=1, workers=0, out="data")
print(rlsys.__file__, *sys.modules)
"""


def test_no_subpackage_hides_a_function_of_the_same_name():
    assert not {path.stem for path in (ROOT / "rlsys").iterdir()} & {*rlsys._HOMES}


# Two are loaded for every job, so the second case stands for deleting any of the others.
@pytest.mark.parametrize("deleted", [FEATURES, ()])
def test_a_plain_job_works_without_features_and_does_not_load_them(deleted, tmp_path):
    package = shutil.copytree(ROOT / "rlsys", tmp_path / "rlsys")
    for feature in deleted:
        shutil.rmtree(package / feature)
        for catalogue in (package / "training/features.py", package / "training/catalog.py"):
            catalogue.write_text(re.sub(rf'.*"rlsys\.{feature}\..*\n', "", catalogue.read_text()))
    printed = subprocess.check_output([sys.executable, "-c", PLAIN_JOB], cwd=tmp_path, text=True)
    home, *modules = printed.split()
    assert home == str(package / "__init__.py")
    assert not {f"rlsys.{name}" for name in {*FEATURES} - {"cloning", "distillation"}} & {*modules}
