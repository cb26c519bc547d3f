import os

import forked_workers
import pytest
from commands import SUPPORT
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Commands that tests start find the toy environments, and never ask a cloud who they are.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")])
)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# No library reports to its makers.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true", WANDB_ERROR_REPORTING="false"
)
# Tests outnumber the cores, so a library's idle threads must sleep and not spin.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_THREAD_TIMEOUT="4")
# No stray call may start a stock Ray, which is not private.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
forked_workers.install()


@pytest.fixture
def job_file(tmp_path):
    """Write a job for a toy environment, whose options are the keyword arguments."""
    import tomli_w

    def write(env="toys:Walk-v0", tables=None, **options):
        job = {
            "steps": 1200,
            "env": {"id": env, "options": options},
            "rollout": {"episodes": 8, "shard_size": 2},
            "algorithm": {"name": "reinforce"},
        }
        for key, value in (tables or {}).items():
            job[key] = {**job.get(key, {}), **value} if isinstance(value, dict) else value
        path = tmp_path / "job.toml"
        path.write_text(tomli_w.dumps(job))
        return path

    return write
