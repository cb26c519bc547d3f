"""A language model behind an OpenAI-compatible server, such as vLLM, Ollama or llama.cpp."""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import urldefrag, urlsplit

import numpy as np
import openai

from rlsys.core.errors import InputError, RunError, suggest
from rlsys.lm.model import SEPARATOR, TOP_P, Choice, Completer, Completion, MenuQuery, Shot, written

KEY_VARIABLE = "OPENAI_API_KEY"
_RETRIES, _TIMEOUT_S, _CONNECT_TIMEOUT_S = 2, 120.0, 10.0
# Not every server gives probabilities, so a few seeded answers vote. The first counts double.
_VOTES = ((0.0, 0.5), (0.5, 0.25), (0.5, 0.25))
#: A schema allows so many phrases, and a prompt lists them if they are so few.
_MOST_ALLOWED, _MOST_LISTED, _MOST_STEPS = 500, 60, 12
#: About 1,500 tokens of examples, which leaves room in a context of 4,096.
_EXAMPLE_CHARACTERS = 4000
_RULES = (
    'Answer in JSON, as {"lacking": "", "steps": [...]}. If the request needs a thing or a deed '
    'that no step has, name it as "lacking" and give no steps.'
)


class ServedModel:
    """Its URL is the API's base, and then "#" and the model's name if the server has several."""

    def __init__(self, url: str) -> None:
        try:
            self._url, self._name = urldefrag(url)
            if not (parts := urlsplit(url)).hostname or parts.port == 0:
                raise ValueError("it names no host")
        except ValueError as error:
            raise InputError(
                f"Cannot use the URL {url}: {error}. Give http://HOST:PORT/v1."
            ) from None
        self._client = openai.OpenAI(
            base_url=self._url,
            api_key=os.environ.get(KEY_VARIABLE) or "none",
            max_retries=_RETRIES,
            timeout=openai.Timeout(_TIMEOUT_S, connect=_CONNECT_TIMEOUT_S),
        )
        #: The options that this server or model has refused. It is then asked without them.
        self._refused: set[str] = set()
        if not self._name:
            with self._errors(InputError):
                names = [model.id for model in self._client.models.list()]
            if len(names) != 1:
                raise InputError(
                    f"The server at {self._url} has {len(names)} models. Name one, as in "
                    f"{self._url}#NAME. {suggest('', names) if names else ''}"
                )
            (self._name,) = names

    def choose(self, query: MenuQuery) -> list[Choice]:
        allowed = _allowed(query)
        shots, size = list[Shot](), 0
        for shot in (*query.examples, *query.hints)[::-1]:
            if (
                size := size + len(shot.question) + len(_as_json(shot.phrases))
            ) > _EXAMPLE_CHARACTERS:
                break
            shots.insert(0, shot)
        messages: list[Any] = []
        for question, phrases in shots:
            messages.append({"role": "user", "content": question})
            messages.append({"role": "assistant", "content": _as_json(phrases)})
        listed = f"\nAllowed: {written(allowed)}." if len(allowed) <= _MOST_LISTED else ""
        # A server that is short of context drops the oldest messages, so the last says it all.
        last = f"{query.preface}{listed}\n\n{_RULES}\n\nRequest: {query.question}"
        messages.append({"role": "user", "content": last})
        votes: Counter[tuple[str, ...]] = Counter()
        for seed, (temperature, weight) in enumerate(_VOTES if allowed else ()):
            options = {
                "temperature": temperature,
                "seed": seed,
                "response_format": _schema(allowed),
            }
            votes.update({_phrases(self._chat(messages, options)): weight})
        known = {_letters(phrase): phrase for phrase in query.menu}
        choices = []
        for said, weight in votes.most_common():
            stray = next((phrase for phrase in said if _letters(phrase) not in known), "")
            phrases = () if stray else tuple(known[_letters(phrase)] for phrase in said)
            if stray and weight > 0.5:
                return [Choice((), weight, stray[:100])]
            if phrases and query.barred.isdisjoint(phrases) and query.accepts(phrases):
                choices.append(Choice(phrases, weight))
        # One sample is too little to go by.
        return choices if sum(choice.probability for choice in choices) >= 0.5 else []

    def _chat(self, messages: list[Any], options: dict[str, Any]) -> str:
        """No limit of tokens is sent: servers refuse one that does not fit, and some refuse any."""
        with self._errors(RunError):
            while True:
                given = {key: value for key, value in options.items() if key not in self._refused}
                try:
                    reply = self._client.chat.completions.create(
                        model=self._name, messages=messages, **given
                    )
                    break
                except openai.BadRequestError as error:
                    said = error.message.replace("json_schema", "response_format")
                    if not (refused := {key for key in given if key in said}):
                        raise
                    self._refused |= refused
            choice = reply.choices[0]
            answer = choice.message.content or ""
        if choice.finish_reason == "length":
            raise RunError(
                f"The server at {self._url} cut its answer short. Give the model a longer context, "
                "or turn its reasoning off."
            )
        return answer

    def sampler(self, temperature: float, finished: Callable[[str], bool]) -> Completer:
        def one(prompt: str, uniforms: np.ndarray) -> Completion:
            with self._errors(RunError):
                (choice,) = self._client.completions.create(
                    model=self._name,
                    prompt=prompt,
                    max_tokens=len(uniforms),
                    temperature=temperature,
                    top_p=TOP_P,
                    seed=int(uniforms[0] * 2**31),
                    logprobs=1,
                ).choices
                # llama.cpp words them as for a chat.
                given = choice.logprobs.model_dump() if choice.logprobs else {}
                tokens = [
                    (entry["token"], entry["logprob"]) for entry in given.get("content") or ()
                ]
                tokens += zip(
                    given.get("tokens") or (), given.get("token_logprobs") or (), strict=True
                )
            if choice.text and not tokens:
                raise InputError(
                    f"The server at {self._url} gives no log-probabilities, which the paper's "
                    "methods need. Use the default method, or another server."
                )
            # Tokens may come without their spaces, so they only measure how much text counts.
            ends = (end for end in range(len(choice.text)) if finished(choice.text[:end]))
            text = choice.text[: next(ends, None)]
            left, log_probs = len(text.replace(" ", "")), list[float]()
            for token, log_prob in tokens:
                log_probs += [log_prob] * (left > 0)
                left -= len(re.sub("[ ▁Ġ]", "", token))
            return Completion(text, float(np.mean(log_probs or [0])))

        return lambda prompt, uniforms: [one(prompt, row) for row in uniforms]

    @contextlib.contextmanager
    def _errors(self, unreachable: type[Exception]) -> Iterator[None]:
        server = f"The server at {self._url}"
        try:
            yield
        except openai.APIConnectionError as error:
            raise unreachable(
                f"{server} cannot be reached or gave no answer, in {_RETRIES + 1} tries: {error} "
                "Check the URL, and that the server is running."
            ) from None
        except openai.APIStatusError as error:
            status = error.status_code
            said = " ".join(error.message.split())
            if key := os.environ.get(KEY_VARIABLE):
                said = said.replace(key, "***")
            if status in (401, 403):
                raise InputError(
                    f"{server} refused the key (HTTP {status}). Set {KEY_VARIABLE} where the "
                    "planner runs."
                ) from None
            if status in (408, 409, 429) or status >= 500:
                raise RunError(
                    f"{server} failed {_RETRIES + 1} times (HTTP {status}): {said[:300]} Try later."
                ) from None
            raise InputError(
                f"{server} refused the request (HTTP {status}): {said[:300]} Check that the URL "
                "ends in /v1, the model's name, and that its context holds 4,096 tokens."
            ) from None
        except (openai.OpenAIError, ValueError, AttributeError, LookupError, TypeError):
            raise unreachable(
                f"{server} does not answer as OpenAI's API does. Check that the URL ends in /v1."
            ) from None


def _allowed(query: MenuQuery) -> list[str]:
    """Of a long menu, keep the phrases that share most words with the question and its hints."""
    phrases = [phrase for phrase in query.menu if phrase not in query.barred]
    asked = set(re.findall(r"\w+", query.question.lower()))
    shown = {word for shot in query.hints for phrase in shot.phrases for word in phrase.split()}

    def share(phrase: str) -> float:
        words = phrase.split()
        return sum(2 * (word in asked) + (word in shown) for word in words) / len(words)

    return sorted(sorted(phrases, key=share, reverse=True)[:_MOST_ALLOWED])


def _schema(phrases: Sequence[str]) -> dict[str, Any]:
    steps = {
        "type": "array",
        "items": {"type": "string", "enum": [*phrases]},
        "maxItems": _MOST_STEPS,
    }
    properties = {"lacking": {"type": "string"}, "steps": steps}
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    schema |= {"additionalProperties": False}  # type: ignore[dict-item]
    return {
        "type": "json_schema",
        "json_schema": {"name": "reading", "strict": True, "schema": schema},
    }


def _as_json(phrases: Sequence[str]) -> str:
    return json.dumps({"lacking": "", "steps": [*phrases]})


def _phrases(answer: str) -> tuple[str, ...]:
    """Return an answer's phrases, or what it finds lacking. A server may ignore the schema."""
    answer = answer.rpartition("</think>")[2].strip().lower().removeprefix("steps:")
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        fields = json.loads(answer[answer.index("{") : answer.rindex("}") + 1])
        lacking = (fields.get("lacking") or "").strip()
        return (lacking,) if lacking and not fields["steps"] else tuple(map(str, fields["steps"]))
    parts = (
        re.sub(r"^\d+[.)]|[`*\"]", "", p.strip()) for p in re.split(f"[{SEPARATOR}\n]", answer)
    )
    return tuple(filter(None, (part.strip(" .-") for part in parts)))


def _letters(phrase: str) -> str:
    return re.sub(r"\b(?:the|an?)\b|[\W_]", "", phrase)
