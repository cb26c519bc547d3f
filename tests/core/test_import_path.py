import os
import subprocess
import sys

from rlsys.core import import_path


def test_workers_look_in_the_current_folder_first_only_if_the_driver_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "colorsys.py").write_text("")
    variables = import_path.for_workers()
    program = "import rlsys.core.import_path, colorsys; colorsys.rgb_to_hsv"
    subprocess.run([sys.executable, "-c", program], env={**os.environ, **variables}, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    assert import_path.for_workers() == dict.fromkeys(variables)
