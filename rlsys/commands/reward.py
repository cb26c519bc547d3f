"""`rlsys reward fit` and `rlsys reward score`."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlsys.commands.playing import find_players
from rlsys.core.errors import InputError, require_within, suggest
from rlsys.core.files import write_atomically
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.envs.batch import BatchEnv
from rlsys.envs.factory import EnvFactory
from rlsys.job.load import load_job
from rlsys.job.redaction import redacting_secrets
from rlsys.language.clips import parse_actions, read_actions, read_clips
from rlsys.language.fitting import fit_model
from rlsys.language.model import require_free
from rlsys.language.preparing import prepare
from rlsys.language.recording import play_actions
from rlsys.language.scoring import describe, intended_events
from rlsys.language.vocabulary import action_names
from rlsys.lm.pretrained import DEFAULT_ENCODER
from rlsys.sampling.rollout import roll_out

Moves = str | Sequence[str | int] | None


def fit_reward(
    job: str | Path = "montezuma",
    overrides: Mapping[str, Any] | None = None,
    *,
    actions: str | Path | None = None,
    descriptions: str | Path | None = None,
    out: str | Path = "reward-model.safetensors",
    encoder: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Fit a reward model on the clips in two files, or else on captions made by rule."""
    if (actions is None) != (descriptions is None):
        raise InputError("Give both --actions and --descriptions, or neither.")
    require_within("--seed", seed, 0)
    require_free(out := Path(out))
    clips, unmatched = None, list[int]()
    loaded = load_job(job, overrides)
    with (
        redacting_secrets([loaded]),
        closing(EnvFactory.of(loaded.env, loaded.folder).build()) as env,
    ):
        if actions and descriptions:
            clips, unmatched = read_clips(actions, descriptions, action_names(env))
        model = fit_model(env, clips, encoder or DEFAULT_ENCODER, seed)
    write_atomically(out, model.to_bytes())
    parts = model.card.potentials
    return {
        "model": str(out),
        "sha256": model.digest(),
        "potentials": parts,
        "unmatched": unmatched,
    }


def score_reward(
    instruction: str,
    job: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    moves: Moves = None,
    actions: str | Path | None = None,
    clip: str | None = None,
    play: bool = False,
    run: str | Path | None = None,
    scenario: int = 0,
    model: str | Path | None = None,
    potential: str | None = None,
) -> dict[str, Any]:
    """Return how an instruction is read, and its potential along some moves.

    The moves are `moves`, a `clip` of the file `actions`, or an episode of a `run`.

    Args:
        play: Play them in the job's environment, and don't take each to work.
    """
    if sum(source is not None for source in (moves, actions or clip, run)) > 1:
        raise InputError("Give only one of --moves, --actions with --clip, and --run.")
    require_within("--scenario", scenario, 0)
    given = {"instruction": instruction, "potential": potential, "model": model and str(model)}
    overrides = dict(overrides or {}) | {
        f"language.{key}": value for key, value in given.items() if value is not None
    }
    overrides["language.goal"] = None
    loaded, players = (
        find_players([run], job, overrides)
        if run
        else (load_job(job or "montezuma", overrides), [])
    )
    assert loaded.language
    episode_scenario = Scenario(loaded.seed, Purpose.EVALUATE, scenario)
    with (
        redacting_secrets([loaded]),
        closing(EnvFactory.of(loaded.env, loaded.folder).build()) as env,
    ):
        taken = (
            _given_moves(env, moves, actions, clip) if moves is not None or actions or clip else []
        )
        # The published credit bounds the frequency potential, which makes it easier to read.
        reward = prepare(loaded.language.model_copy(update={"credit": "published"}), env)
        if reward is None:
            raise InputError("The potential is none. Give --potential ordered or frequency.")
        names = action_names(env) if isinstance(env.action_space, spaces.Discrete) else ()
        played, events = np.array(taken, int), None
        if players:
            policy = players[0].build(env, loaded.env.id, loaded.evaluation.actions != "sampled")
            episode = roll_out(
                env, policy, [episode_scenario], loaded.evaluation.horizon or env.horizon
            )
            played, seen, _ = episode.language_inputs()
            played, events = played[:, 0], None if seen is None else seen[:, 0]
        elif play and taken and (env.event_names or reward.by_actions):
            events = play_actions(env, taken, episode_scenario.reset_seed)
            played = played[: len(events)]
        elif env.event_names:
            events = intended_events(taken, names, env.event_names, loaded.env.events)
    return describe(reward, played, events, names)


def _given_moves(
    env: BatchEnv, moves: Moves, actions: str | Path | None, clip: str | None
) -> list[int]:
    if actions and clip:
        clips = read_actions(actions, action_names(env))
        if clip.lower() not in clips:
            raise InputError(f"{actions} has no clip {clip!r}. {suggest(clip, clips)}")
        return clips[clip.lower()].tolist()
    if actions or clip:
        raise InputError("Give both --actions and --clip.")
    text = moves if isinstance(moves, str) else ",".join(map(str, () if moves is None else moves))
    try:
        return parse_actions(text, action_names(env))
    except ValueError as error:
        raise InputError(f"--moves: {error}") from None
