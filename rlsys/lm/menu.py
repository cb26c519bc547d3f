"""Best-first search for a causal model's likeliest lists of phrases from a menu."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rlsys.lm.model import Choice, MenuQuery
from rlsys.lm.readers import Tokens

#: A token leads to a further tree, or to a phrase and whether the list ends with it.
Tree = dict[int, Any]

_BEAM, _DRAFTS, _MOST_TOKENS = 6, 2, 80
# An answer is given up under this share of the best one's.
_LEAST_SHARE = 0.1


class _Path(NamedTuple):
    choice: Choice
    tokens: Tokens
    #: Where the phrase under way starts in `tokens`.
    start: int
    #: What may come next: on the whole menu, and of what is not barred.
    menu: Tree
    allowed: Tree


def grow_tree(endings: Mapping[tuple[str, bool], Tokens]) -> Tree:
    root: Tree = {}
    for leaf, tokens in sorted(endings.items(), key=lambda ending: -len(ending[1])):
        tree = root
        for token in tokens[:-1]:
            tree = tree.setdefault(token, {})
        tree.setdefault(tokens[-1], leaf)
    return root


def search(
    read: Callable[[Sequence[Tokens]], Any],
    menu: Tree,
    allowed: Tree,
    words: Mapping[int, str],
    query: MenuQuery,
    drafts: Sequence[Tokens],
) -> list[Choice]:
    """Return the likeliest answers. What the model would say beside the menu is lost to them.

    Args:
        read: Gives the log-probabilities of the next token, [branches, vocabulary].
        words: The question's words, by their first token.
        drafts: Likely phrases. A pass over a few more tokens costs little, so it reads ahead.
    """
    paths, found = [_Path(Choice((), 1.0), (), 0, menu, allowed)], list[Choice]()
    known: dict[Tokens, Any] = {}
    while paths:
        path = paths[0]
        if path.tokens not in known:
            least = _LEAST_SHARE * path.choice.probability
            rivals = [other for other in paths[1:_BEAM] if other.choice.probability >= least]
            ahead = [*_ahead(path, drafts), *(t for other in rivals for t in _ahead(other, ()))]
            ahead = [branch for branch in dict.fromkeys(ahead) if branch not in known]
            known |= zip(ahead, read(ahead).exp(), strict=True)
            if len(known) > _MOST_TOKENS * (1 if found else 2):
                break
        for token, choice in _next(
            paths.pop(0), known[path.tokens], words, query.least_probability
        ):
            tokens, following = (*path.tokens, token), path.allowed[token]
            if isinstance(following, dict):
                paths.append(_Path(choice, tokens, path.start, path.menu[token], following))
            elif following[0] not in choice.phrases:
                choice = choice._replace(phrases=(*choice.phrases, following[0]))
                if not following[1]:
                    choice = choice._replace(probability=choice.probability * query.step_bonus)
                    paths.append(_Path(choice, tokens, len(tokens), menu, allowed))
                elif query.accepts(choice.phrases):
                    found.append(choice)
        least = _LEAST_SHARE * max((choice.probability for choice in found), default=0)
        paths = [path for path in paths if path.choice.probability >= least]
        paths.sort(key=lambda path: -path.choice.probability)
    return sorted(found, key=lambda choice: -choice.probability)


def _next(
    path: _Path, probabilities: Any, words: Mapping[int, str], least: float
) -> Iterator[tuple[int, Choice]]:
    own = probabilities[list(path.allowed)]
    # What is barred yields its probability to its likes: "eat apple" to "eat bread".
    own = own * probabilities[list(path.menu)].sum() / own.sum().clamp(min=1e-30)
    strays = ((float(probabilities[t]), word) for t, word in words.items() if t not in path.menu)
    pull, word = max(strays, default=(0.0, ""))
    for token, probability in zip(path.allowed, own.tolist(), strict=True):
        if path.choice.probability * probability >= least:
            odds, stray = max(
                (pull / probability, word), (path.choice.stray_odds, path.choice.stray)
            )
            yield (
                token,
                Choice(path.choice.phrases, path.choice.probability * probability, stray, odds),
            )


def _ahead(path: _Path, drafts: Sequence[Tokens]) -> list[Tokens]:
    """Return the path, and where it goes on if it has no choice or follows a draft."""
    ahead, tree = [path.tokens], path.allowed
    while len(tree) == 1:
        ((token, tree),) = tree.items()
        if not isinstance(tree, dict):
            break
        ahead.append((*ahead[-1], token))
    begun = path.tokens[path.start :]
    for draft in [draft for draft in drafts if draft[: len(begun)] == begun][:_DRAFTS]:
        rest = draft[len(begun) :]
        ahead += [path.tokens + rest[:end] for end in range(1, len(rest) + 1)]
    return ahead
