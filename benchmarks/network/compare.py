"""Print a disturbed run's stalls, and whether one process gets its digest: compare.py RUN."""

import itertools
import os
import statistics
import sys
import tempfile
from pathlib import Path

import rlsys
from rlsys.store.run import Run

run = Run.open(sys.argv[1])
timings, state = run.timings()[2:], run.state()
walls = [row["wall"] for row in timings]
print(f"{len(walls)} iterations, of a median of {statistics.median(walls):.2f} s.")
print("The longest, in s:", *(f"{wall:.1f}" for wall in sorted(walls, reverse=True)[:12]))
print("Workers:", *(count for count, _ in itertools.groupby(row["workers"] for row in timings)))
os.environ["STEP_S"] = "0"
settings = dict(word.split("=") for word in sys.argv[2:] if word != "--set")
settings = {key: int(value) for key, value in settings.items() if not key.startswith("runtime.")}
with tempfile.TemporaryDirectory() as out:
    job, settings = Path(__file__).with_name("job.toml"), {**settings, "steps": state.steps}
    expected = rlsys.train(job, settings, workers=0, out=out).digest
print(f"Digest {state.parameters.digest()[:16]}, and undisturbed {expected[:16]}.")
sys.exit(state.parameters.digest() != expected)
