"""From `algorithm.name` to a class, and to a job in which nothing is left to defaults."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from rlsys.algorithms.interface import Algorithm, AlgorithmConfig
from rlsys.core.errors import InputError, suggest
from rlsys.job.load import build_job, explained, with_defaults
from rlsys.job.modules import import_callable
from rlsys.job.schema import Job

#: The first is the default.
BUILT_IN = {
    "ppo": "rlsys.algorithms.ppo.algorithm:PPO",
    "reinforce": "rlsys.algorithms.reinforce:Reinforce",
    "pegasus": "rlsys.algorithms.pegasus:Pegasus",
    "cloning": "rlsys.cloning.algorithm:Cloning",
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
    job = with_defaults(job, kind.defaults(images, atari))
    if job.shaped and not kind.shapes:
        raise InputError(f'{name} takes no language reward. Set language.potential = "none".')
    if job.route and not kind.shapes:
        raise InputError(f"{name} takes no shaping, so it cannot follow a route. Remove [route].")
    if job.evaluation.every and not kind.learns:
        raise InputError(f"{name} has no policy to evaluate. Remove evaluation.every.")
    if job.rollout.lag and not kind.lags:
        raise InputError(f"{name} cannot lag. Set rollout.lag = 0.")
    settings = {
        key: value
        for key, value in job.algorithm.settings.items()
        if key in kind.Config.model_fields or not _is_idle(job, name, key)
    }
    config = config_of(kind, settings).model_dump(mode="json")
    return build_job({**job.model_dump(), "algorithm": {"name": name, **config}}, job.folder)


def tolerant(job: Job) -> Job:
    """Let a job keep the keys of every built-in algorithm, as 0.1.0 did."""
    kinds = (find_algorithm(name, job.folder) for name in BUILT_IN)
    job._inherited |= {key for kind in kinds for key in kind.Config.model_fields}
    return job


def config_of(kind: type[Algorithm], settings: dict[str, object]) -> AlgorithmConfig:
    try:
        # By way of JSON, whose lists a strict model takes for tuples, and its text for enums.
        return kind.Config.model_validate_json(json.dumps(settings, default=str))
    except ValidationError as error:
        raise explained(error, "algorithm", kind.Config.model_fields) from None


def _is_idle(job: Job, name: str, key: str) -> bool:
    """Whether a key that the algorithm lacks asks nothing of it, being another's and untouched."""
    if key in job._inherited:
        return True
    for other in BUILT_IN if name in BUILT_IN else ():
        with suppress(KeyError):
            default = find_algorithm(other, job.folder).Config.model_fields[key].default
            if job.algorithm.settings[key] == default:
                return True
    return False
