"""`rlsys check`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from rlsys.algorithms.replay.hindsight import compute_reward_of
from rlsys.commands.forecast import forecast, measure_speed, native_vector_gain
from rlsys.commands.recommending import recommended
from rlsys.commands.worker_count import workers_for
from rlsys.core.errors import InputError, RunError
from rlsys.core.threads import single_threaded
from rlsys.envs.event_survey import survey_events
from rlsys.envs.spaces import outline
from rlsys.job.load import load_job
from rlsys.job.redaction import redacting_secrets
from rlsys.training.preparation import Preparation

#: A native vector must be this many times as fast, as its shards cannot be divided among workers.
_WORTH_SUGGESTING = 1.5


def check(
    job: str | Path, overrides: Mapping[str, Any] | None = None, *, workers: int | None = None
) -> dict[str, Any]:
    """Check a job's environment, and estimate what training will need. Nothing is stored.

    Args:
        workers: The number to estimate for. The test run itself is in this process.
    """
    loaded = load_job(job, overrides)
    with redacting_secrets([loaded]), closing(Preparation(loaded)) as prepared:
        prepared.start_from(None)
        prepared.require_room(on_cluster=False)
        goals, buffer = bool(compute_reward_of(prepared.env)), prepared.buffer
        prepared.close()  # The test run's copy may need what this one holds.
        found, spec = prepared.findings, prepared.policy.spec
        workers = workers_for(
            workers, None, prepared.algorithm.shards(0), prepared.setup.task.env_factory
        )
        try:
            with single_threaded():
                speed = measure_speed(prepared)
            needs = forecast(prepared, speed, workers)
            with single_threaded():
                gain = native_vector_gain(prepared, speed)
            with closing(prepared.setup.task.env_factory.build()) as env:
                events = survey_events(env, loaded.env.events)
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(
                f"The test run of {loaded.env.id} raised {type(error).__name__}: {error}. To see "
                "where, train the job with --workers 0."
            ) from error
    best, reason = recommended(spec, goals, prepared.job.steps, speed.with_resets_s, workers)
    faults = {
        "Not reproducible: {}.": found.impure,
        "One copy at a time in each process: {}.": found.exclusive,
        "Observations lie outside their declared bounds: {}. Correct observation_space.": (
            found.outside
        ),
        "Not fully checked, since its trial {}.": found.unfinished,
        "It may need more memory than is free here. Lower rollout.shard_size or --workers.": (
            needs["memory_bytes"] > needs["available_bytes"]
        ),
    }
    return {
        "env": loaded.env.id,
        "observations": outline(spec.observation_space),
        "actions": outline(spec.action_space),
        "masks": speed.masks,
        "algorithm": prepared.job.algorithm.name,
        "recommended": best,
        "recommended_because": reason,
        "buffer": buffer
        and {
            "steps": buffer.capacity,
            "memory_bytes": buffer.memory_bytes,
            "disk_bytes": buffer.memory_bytes,
            "compressed": buffer.compressed,
            "hindsight": buffer.hindsight,
        },
        "body": spec.config.body,
        "weights": prepared.policy.size,
        "findings": [text.format(cause) for text, cause in faults.items() if cause],
        "suggestions": [
            f"With --set env.native_vector=true, the simulator is {gain:,.1f} times as fast."
        ]
        * (gain >= _WORTH_SUGGESTING),
        "events": events,
        "reproducible": not found.impure,
        "step_s": speed.with_resets_s,
        "steps": prepared.job.steps,
        "workers": workers,
        **needs,
    }
