"""Captions made by rule: what a clip's events show, by their names or in an example's words."""

from collections.abc import Sequence

import numpy as np

from rlsys.envs.event_names import is_deed
from rlsys.language.few_shot import spoken
from rlsys.lm.model import Shot


def caption_clip(
    events: np.ndarray,
    event_names: Sequence[str],
    examples: Sequence[Shot],
    generator: np.random.Generator,
) -> str | None:
    """Describe up to two things that a clip's [T, E] events show, in their order."""
    totals = events.sum(axis=0, dtype=float)
    shown = {spoken(name) for name, total in zip(event_names, totals, strict=True) if total}
    # What went on for longest is what an onlooker is most likely to mention.
    weights = totals**2 * [is_deed(name) for name in event_names]
    if not weights.any():
        return None
    drawn = set(generator.choice(len(weights), size=2, p=weights / weights.sum()).tolist())
    parts = []
    for column in sorted(drawn, key=lambda column: (events[:, column].argmax(), column)):
        name = spoken(event_names[column])
        wordings = [text for text, phrases in examples if name in phrases and {*phrases} <= shown]
        plain = not wordings or generator.random() < 0.4
        parts.append(name if plain else wordings[generator.integers(len(wordings))])
    return (" and ", ", then ", " and then ", ", ")[generator.integers(4)].join(parts)
