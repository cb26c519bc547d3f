"""From `algorithm.name` to a class, and to a job in which nothing is left to defaults."""

import json
from pathlib import Path

from pydantic import ValidationError

from rlsys.algorithms.interface import Algorithm, AlgorithmConfig
from rlsys.core.errors import InputError, suggest
from rlsys.job.load import build_job, explained, with_defaults
from rlsys.job.modules import import_callable
from rlsys.job.schema import Job, no_policy

#: The first is the default.
BUILT_IN = {
    "ppo": "rlsys.algorithms.ppo.algorithm:PPO",
    "sac": "rlsys.algorithms.sac:SAC",
    "dqn": "rlsys.algorithms.dqn:DQN",
    "reinforce": "rlsys.algorithms.reinforce:Reinforce",
    "pegasus": "rlsys.algorithms.pegasus:Pegasus",
    "cloning": "rlsys.cloning.algorithm:Cloning",
    "distillation": "rlsys.distillation.algorithm:Distillation",
    "qlearning": "rlsys.algorithms.qlearning:QLearning",
    "explore": "rlsys.exploring.algorithm:Explore",
}


def find_algorithm(name: str, folder: Path) -> type[Algorithm]:
    if name not in BUILT_IN and ":" not in name:
        raise InputError(
            f'There is no algorithm {name!r}. {suggest(name, BUILT_IN)} Write "module:Class" for '
            "one of your own."
        )
    kind = import_callable(BUILT_IN.get(name, name), folder)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)) or kind.__abstractmethods__:
        raise InputError(
            f"{name} is no algorithm. Subclass rlsys.Algorithm, and give it `iterate`."
        )
    if not issubclass(kind.Config, AlgorithmConfig):
        raise InputError(f"The Config of {name} checks nothing. Subclass rlsys.AlgorithmConfig.")
    return kind


def name_of(job: Job) -> str:
    return job.algorithm.name or next(iter(BUILT_IN))


def settled(job: Job, images: bool = False, atari: bool = False) -> Job:
    """Check the algorithm's keys, and fill in its defaults for this kind of environment."""
    name = name_of(job)
    kind = find_algorithm(name, job.folder)
    job = with_defaults(with_presets(job, kind, images, atari), kind.defaults(images, atari))
    if job.shaped and not kind.shapes:
        raise InputError(f'{name} takes no language reward. Set language.potential = "none".')
    if job.routed and not kind.shapes:
        raise InputError(f"{name} takes no shaping, so it cannot follow a route. Remove [route].")
    if job.evaluation.every and not kind.learns:
        raise no_policy(name, "Remove evaluation.every.")
    if job.rollout.lag and not kind.lags:
        raise InputError(f"{name} cannot lag. Set rollout.lag = 0.")
    settings = {
        key: value
        for key, value in job.algorithm.settings.items()
        if key in kind.Config.model_fields or not job.inherits(f"algorithm.{key}")
    }
    config = config_of(kind, settings).model_dump(mode="json")
    full = build_job({**job.model_dump(), "algorithm": {"name": name, **config}}, job.folder)
    full._inherited = job._inherited
    return full


def with_presets(job: Job, kind: type[Algorithm], images: bool = False, atari: bool = False) -> Job:
    return with_defaults(job, kind.presets(job.algorithm.settings, images, atari))


def config_of(kind: type[Algorithm], settings: dict[str, object]) -> AlgorithmConfig:
    try:
        # By way of JSON, whose lists a strict model takes for tuples, and its text for enums.
        return kind.Config.model_validate_json(json.dumps(settings, default=str))
    except ValidationError as error:
        raise explained(error, "algorithm", kind.Config.model_fields) from None
