"""Fitting reward models for the frequency potential, and keeping the default ones."""

import hashlib
import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from filelock import FileLock

import rlsys.lm
from rlsys.core.errors import InputError
from rlsys.core.files import cache_folder, write_atomically
from rlsys.core.threads import single_threaded
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.batch import BatchEnv
from rlsys.language.clips import DescribedClip
from rlsys.language.frequency import fit_frequency
from rlsys.language.model import ModelCard, RewardModel, load_model
from rlsys.language.recording import record_clips
from rlsys.language.vocabulary import action_names, event_examples, event_names
from rlsys.lm.pretrained import DEFAULT_ENCODER, SentenceEncoder

logger = logging.getLogger("rlsys")


@cache
def load_encoder(name: str) -> SentenceEncoder:
    return SentenceEncoder(name)


def fit_model(
    env: BatchEnv,
    clips: Sequence[DescribedClip] | None = None,
    encoder: str = DEFAULT_ENCODER,
    seed: int = 0,
) -> RewardModel:
    """Fit the frequency potential on described clips, or else on random play captioned by rule."""
    data = "described clips from files" if clips else "random play captioned by rule"
    count, names = len(action_names(env)), () if clips else event_names(env)
    clips, loaded = clips or _record(env, seed), load_encoder(encoder)
    with single_threaded():
        weights, accuracy = fit_frequency(clips, action_names(env), loaded, seed)
    facts = {"frequency": {"data": data, "clips": len(clips), "accuracy": accuracy}}
    card = ModelCard(encoder=encoder, action_count=count, event_names=names, potentials=facts)
    return RewardModel(card, weights)


def default_model(env: BatchEnv) -> RewardModel:
    """Return the model for a job that names none. It is fitted once, and then cached."""
    content: list[object] = [
        DEFAULT_ENCODER,
        action_names(env),
        event_names(env),
        event_examples(env),
    ]
    # A user's environment may change under the same names, which its clips show.
    if isinstance(env, GymnasiumBatch):
        content += [(clip.actions.tolist(), clip.sentence) for clip in _record(env, 0)]
    path = cache_folder("reward-models") / f"{cache_key(content)}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            return load_model(path)
        except InputError:
            logger.info("Fitting the default reward model on captions made by rule (once).")
        model = fit_model(env)
        write_atomically(path, model.to_bytes())
    return model


def cache_key(content: object) -> str:
    """Name a cache entry by its inputs and by the code that computes it."""
    return hashlib.sha256(_source_digest() + repr(content).encode()).hexdigest()


@cache
def _source_digest() -> bytes:
    folders = Path(__file__).parent, Path(rlsys.lm.__file__).parent
    sources = sorted(path for folder in folders for path in folder.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def _record(env: BatchEnv, seed: int) -> list[DescribedClip]:
    rooms = env.practice()
    try:
        return record_clips(rooms or [env], len(action_names(env)), seed)
    finally:
        for room in rooms:
            room.close()
