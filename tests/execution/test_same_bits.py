"""The promise itself, on a private Ray that the calling program already has running."""

import subprocess
import sys

from commands import SUPPORT


def test_any_number_of_delayed_workers_gives_the_same_weights_and_metrics(tmp_path):
    subprocess.run([sys.executable, str(SUPPORT / "same_bits.py"), str(tmp_path)], check=True)
