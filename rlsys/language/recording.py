"""Playing given or random actions in an environment, to see what events they cause."""

from collections.abc import Sequence

import numpy as np

from rlsys.envs.batch import BatchEnv
from rlsys.language.captions import caption_clip
from rlsys.language.clips import DescribedClip
from rlsys.language.vocabulary import event_examples, event_names, own_events

_CLIPS = 600
_CLIP_STEPS = 12
_CLIPS_PER_EPISODE = 4


def play_actions(env: BatchEnv, actions: Sequence[int], seed: int) -> np.ndarray:
    """Return [steps, events]. There are fewer steps than actions if the episode ends early."""
    env.reset([seed], len(actions))
    row, names = np.zeros(1, np.int64), event_names(env)
    events = []
    for action in actions:
        step = env.step(np.array([action]), row)
        taken = np.arange(len(names)) == action
        said = step.info.get("events", np.zeros((1, len(names))))
        events.append(said[0, : len(names)] if own_events(env) else taken)
        if step.terminated[0] or step.info.get("truncated", [False])[0]:
            break
    return np.array(events)


def record_clips(envs: Sequence[BatchEnv], action_count: int, seed: int) -> list[DescribedClip]:
    """Play at random, holding each action for a while as people do, and caption that by rule."""
    generator = np.random.default_rng(seed)
    # Environments list their plainest actions first, and people use those most.
    preference = 1 / (3 + np.arange(action_count))
    clips: list[DescribedClip] = []
    examples = event_examples(envs[0])
    for episode in range(_CLIPS):
        env = envs[episode % len(envs)]
        length = _CLIP_STEPS * _CLIPS_PER_EPISODE
        held = generator.choice(action_count, length, p=preference / preference.sum())
        actions = np.repeat(held, generator.geometric(0.15, length))[:length]
        slips = generator.random(length) < 0.15
        actions[slips] = generator.integers(action_count, size=slips.sum())
        events = play_actions(env, actions.tolist(), int(generator.integers(2**31)))
        for start in range(0, len(events), _CLIP_STEPS):
            shown = events[start : start + _CLIP_STEPS]
            if sentence := caption_clip(shown, event_names(env), examples, generator):
                played = actions[start : start + len(shown)]
                clips.append(DescribedClip(f"{episode}/{start}", played, sentence))
        if len(clips) >= _CLIPS:
            break
    return clips
