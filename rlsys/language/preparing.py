"""From a job's `[language]` to its reward. This is the only place where models read."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

from rlsys.core.cache import cached
from rlsys.core.errors import InputError
from rlsys.core.threads import single_threaded
from rlsys.core.trees import tree_from_bytes, tree_to_bytes
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.batch import BatchEnv
from rlsys.envs.events import TAG
from rlsys.envs.spaces import is_text, leaves
from rlsys.job.language import MAX_INSTRUCTION_CHARACTERS, LanguageConfig, check_instruction
from rlsys.language import vocabulary
from rlsys.language.fitting import cache_key, default_model, load_encoder
from rlsys.language.frequency import FrequencyPotential
from rlsys.language.missions import MissionPotential, find_missions
from rlsys.language.model import RewardModel, load_model
from rlsys.language.novelty import NoveltyPotential
from rlsys.language.ordered import OrderedPotential
from rlsys.language.reader import InstructionReader
from rlsys.language.reward import LanguageReward
from rlsys.language.steps import InstructionStep
from rlsys.lm.entailment import EntailmentModel, entailment_model
from rlsys.lm.model import DEFAULT_MODEL, Model, Shot, is_url, open_model
from rlsys.lm.pretrained import DEFAULT_ENCODER, DEFAULT_ENTAILMENT_MODEL

_HOW_READ = "`rlsys reward score` shows how a wording is read."

logger = logging.getLogger("rlsys")


def prepare(
    config: LanguageConfig, env: BatchEnv, plan: Sequence[str] = ()
) -> LanguageReward | None:
    """Read a plan's steps, or else the instruction. Return None if no shaping is asked for."""
    if config.potential == "none":
        return None
    model = load_model(config.model) if config.model else None
    digest, by_actions = model.digest() if model else "", not vocabulary.own_events(env)
    vocabulary.warn_of_missing_entries(env)
    if config.potential == "novelty":
        return LanguageReward("", digest, NoveltyPotential(vocabulary.event_names(env)), by_actions)
    instruction = _instruction(", then ".join(plan) or config.instruction, env)
    if _potential(config, model, env) == "frequency":
        if instruction is None:
            raise InputError(
                "The frequency potential takes one instruction for all episodes. Set "
                'language.instruction, or language.potential = "ordered".'
            )
        return _frequency(instruction, model or default_model(env), config.credit == "published")
    names = vocabulary.event_names(env)
    ordered = partial(_ordered, names, vocabulary.event_examples(env), config.reader)
    if instruction is None:
        assert isinstance(env, GymnasiumBatch)
        missions = find_missions(env)
        logger.info(f"Reading the episodes' {len(missions)} instruction(s), as {missions[0]!r}.")
        readings = {text: ordered(text[:MAX_INSTRUCTION_CHARACTERS]).readings for text in missions}
        reward = LanguageReward(missions[0], "", MissionPotential(names, readings))
    else:
        reward = ordered(instruction, plan)
    _warn_of_lost_steps(reward)
    return replace(reward, model_sha256=digest, by_actions=by_actions)


def _instruction(given: str | None, env: BatchEnv) -> str | None:
    """Return the job's or the environment's, or None if each episode has its own."""
    if given is None and TAG in env.event_names:
        return None
    if (instruction := given or env.instruction) is None:
        parts = leaves(env.observation_space).items()
        texts = [".".join(map(str, path)) for path, part in parts if is_text(part)]
        other = f', or env.instruction_from = "{texts[0]}"' if texts else ""
        raise InputError(
            f"This task has no instruction of its own. Set language.instruction{other}."
        )
    try:
        return check_instruction(instruction)
    except ValueError as error:
        raise InputError(str(error)) from None


def _potential(config: LanguageConfig, model: RewardModel | None, env: BatchEnv) -> str:
    """Return which potential to use, having checked that the model suits the environment."""
    if model is None:
        return config.potential
    if model.card.action_count != len(vocabulary.action_names(env)):
        raise InputError(
            f"The reward model {config.model} was fitted for {model.card.action_count} actions, "
            "unlike this environment's. Fit one for it with `rlsys reward fit --job JOB`."
        )
    # One that was fitted by rule stands for the environment's events, which serve both.
    if config.potential == "ordered" and model.card.event_names:
        logger.warning("The ordered potential needs no reward model, so %s is idle.", config.model)
        return "ordered"
    if "frequency" not in model.card.potentials:
        raise InputError(f"{config.model} has no frequency potential. Use `rlsys reward fit`.")
    if config.potential == "ordered":
        logger.warning("Using the frequency potential, the only one that %s has.", config.model)
    return "frequency"


def _frequency(instruction: str, model: RewardModel, bounded: bool) -> LanguageReward:
    def read() -> LanguageReward:
        encoder = load_encoder(model.card.encoder)
        with single_threaded():
            found = FrequencyPotential.of(model.weights, encoder, instruction.lower(), bounded)
        return LanguageReward(instruction, model.digest(), found)

    return _cached([model.digest(), instruction, bounded], read)


def _ordered(
    names: tuple[str, ...],
    examples: tuple[Shot, ...],
    model: str | None,
    text: str,
    plan: Sequence[str] = (),
) -> LanguageReward:
    def read() -> LanguageReward:
        reader = _reader(names, examples, model)
        steps = [InstructionStep(step.lower(), step.lower()) for step in plan]
        readings = reader.read_steps(steps) if plan else reader.read(text)
        return LanguageReward(text, "", OrderedPotential(names, readings))

    # What lies in a folder or behind a URL may change under its name.
    changes = model and (is_url(model) or Path(model).expanduser().is_dir())
    return read() if changes else _cached([model, names, examples, text, plan], read)


@cache
def _reader(
    names: tuple[str, ...], examples: tuple[Shot, ...], model: str | None
) -> InstructionReader:
    """The default language model is too small to be of use without the environment's examples."""
    proposing = partial(_open, model or DEFAULT_MODEL) if model or examples else None
    encoder = partial(load_encoder, DEFAULT_ENCODER)
    return InstructionReader(names, examples, proposing, _entailment_model, encoder)


@cache
def _entailment_model() -> EntailmentModel:
    logger.info(f"Checking the instruction with {DEFAULT_ENTAILMENT_MODEL}.")
    return entailment_model("cpu")


@lru_cache(maxsize=1)
def _open(model: str) -> Model:
    logger.info(f"Reading the instruction with {'the served model' if is_url(model) else model}.")
    return open_model(model)


def _cached(inputs: object, read: Callable[[], LanguageReward]) -> LanguageReward:
    """A cached reading spares a repeated launch the seconds that a model takes."""

    def parse(data: bytes) -> LanguageReward:
        return LanguageReward.from_files(tree_from_bytes(data, "cached reading", 1))

    return cached("readings", cache_key(inputs), lambda: tree_to_bytes(read().to_files(), 1), parse)


def _warn_of_lost_steps(reward: LanguageReward) -> None:
    lost = [f"{step.text!r}, as {step.note}" for step in reward.readings if not step.events]
    listed = "; or for ".join(list(dict.fromkeys(lost))[:12])
    causes = f"There is no reward for {listed}. " * bool(lost)
    if len(lost) == len(reward.readings):
        logger.warning(
            f"The instruction {reward.instruction!r} guides nothing. {causes}{_HOW_READ}"
        )
    elif lost:
        logger.warning(causes + _HOW_READ)
