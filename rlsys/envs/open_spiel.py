"""Corrections to Shimmy's OpenSpiel wrapper, without which its games are not OpenSpiel's."""

import sys
from math import inf
from typing import Any


def correct_shimmy(env: Any) -> None:
    """Correct the wrapper in place, if there is one beneath `env`."""
    module, game = sys.modules.get("shimmy.openspiel_compatibility"), getattr(env, "unwrapped", env)
    if module is None or not isinstance(game, module.OpenSpielCompatibilityV0):
        return
    own_reset, own_step = game.reset, game.step

    def reset(*arguments: Any, **keywords: Any) -> None:
        own_reset(*arguments, **keywords)
        # It counts chance events against the limit on moves, and so cuts Kuhn poker after one.
        game.game_length = -inf

    def step(action: Any) -> None:
        own_step(action)
        if game.simultaneous_actions:  # It pays the last round again for each move of this one.
            game.rewards = dict.fromkeys(game.rewards, 0.0)

    game.reset, game.step = reset, step
    # It also builds the same spaces anew on every step, which takes most of the step's time.
    game._update_observation_spaces = game._update_action_spaces = lambda: None
