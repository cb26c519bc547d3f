"""Fitting reward models, and keeping the default ones."""

import hashlib
import logging
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from gymnasium import spaces

from rlsys.core.errors import InputError
from rlsys.core.files import cache_folder, write_atomically
from rlsys.core.threads import single_threaded
from rlsys.envs.batch import BatchEnv
from rlsys.language.clips import DescribedClip
from rlsys.language.frequency import fit_frequency
from rlsys.language.model import ModelCard, RewardModel, load_model
from rlsys.language.networks import Weights
from rlsys.language.reader import fit_reader
from rlsys.language.recording import record_clips
from rlsys.language.steps import parse_steps
from rlsys.lm.pretrained import DEFAULT_ENCODER, SentenceEncoder

logger = logging.getLogger("rlsys")


@cache
def load_encoder(name: str) -> SentenceEncoder:
    return SentenceEncoder(name)


def action_names(env: BatchEnv) -> tuple[str, ...]:
    if not isinstance(env.action_space, spaces.Discrete):
        raise InputError(
            f"Language rewards need discrete actions, and this environment has {env.action_space}. "
            "Remove the [language] section."
        )
    return tuple(env.action_names) or tuple(map(str, range(int(env.action_space.n))))


def held_out_sentences(instructions: Sequence[str]) -> set[str]:
    """The instructions that test the reader, and their steps. It trains on none of them."""
    return {*instructions, *(step.text for text in instructions for step in parse_steps(text))}


def fit_on_clips(
    env: BatchEnv, clips: Sequence[DescribedClip], encoder: str = DEFAULT_ENCODER, seed: int = 0
) -> RewardModel:
    """Fit the frequency potential on a user's described clips."""
    count = len(action_names(env))
    loaded = load_encoder(encoder)
    with single_threaded():
        weights, accuracy = fit_frequency(clips, count, loaded, seed)
    facts = {"data": "described clips from files", "clips": len(clips), "accuracy": accuracy}
    card = ModelCard(
        encoder=encoder, action_count=count, event_names=(), potentials={"frequency": facts}
    )
    return RewardModel(card, weights)


def fit_by_rule(
    env: BatchEnv, potentials: Collection[str], encoder: str = DEFAULT_ENCODER, seed: int = 0
) -> RewardModel:
    """Fit the named potentials on captions that are made by rule from the environment's events."""
    count = len(action_names(env))
    _require_events(env)
    weights: Weights = {}
    facts: dict[str, dict[str, Any]] = {}
    loaded = load_encoder(encoder)
    with single_threaded():
        if "ordered" in potentials:
            held_out = held_out_sentences(env.test_instructions)
            fitted, exact = fit_reader(env.event_names, loaded, seed, held_out)
            weights |= fitted
            facts["ordered"] = {"data": "steps captioned by rule", "accuracy": exact}
        if "frequency" in potentials:
            clips = _record(env, seed)
            fitted, accuracy = fit_frequency(clips, count, loaded, seed)
            weights |= fitted
            facts["frequency"] = {
                "data": "random play captioned by rule",
                "clips": len(clips),
                "accuracy": accuracy,
            }
    card = ModelCard(
        encoder=encoder, action_count=count, event_names=tuple(env.event_names), potentials=facts
    )
    return RewardModel(card, weights)


def default_model(env: BatchEnv, potential: str) -> RewardModel:
    """Return the model for a job that names none. It is fitted once, and then cached."""
    _require_events(env)
    content: list[object] = [potential, DEFAULT_ENCODER, action_names(env), tuple(env.event_names)]
    content.append(env.test_instructions)
    # A user's environment may change under the same names, which its clips show.
    if potential == "frequency" and not env.test_instructions:
        content += [(clip.actions.tolist(), clip.sentence) for clip in _record(env, 0)]
    path = cache_folder("reward-models") / f"{cache_key(content)}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            return load_model(path)
        except InputError:
            logger.info("Fitting the default reward model on captions made by rule (once).")
        model = fit_by_rule(env, [potential])
        write_atomically(path, model.to_bytes())
    return model


def cache_key(content: object) -> str:
    """Name a cache entry by its inputs and by the code that computes it."""
    return hashlib.sha256(_source_digest() + repr(content).encode()).hexdigest()


@cache
def _source_digest() -> bytes:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def _require_events(env: BatchEnv) -> None:
    if not env.event_names:
        raise InputError(
            "This environment reports no events, so there is no default reward model for it. Give "
            'it `event_names` and `info["events"]`, or fit a model on your own clips with `rlsys '
            'reward fit` and set language.model and language.potential = "frequency".'
        )


def _record(env: BatchEnv, seed: int) -> list[DescribedClip]:
    rooms = env.practice()
    try:
        return record_clips(rooms or [env], len(action_names(env)), seed)
    finally:
        for room in rooms:
            room.close()
