"""A language model behind an OpenAI-compatible server, such as vLLM, Ollama or llama.cpp."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urldefrag, urlsplit

import numpy as np
import openai

from rlsys.core.errors import InputError, RunError, suggest
from rlsys.lm.model import SEPARATOR, TOP_P, Choice, Completer, Completion, MenuQuery, written

KEY_VARIABLE = "OPENAI_API_KEY"
_RETRIES, _TIMEOUT_S, _CONNECT_TIMEOUT_S = 2, 120.0, 10.0
# Not every server gives probabilities, so a few seeded answers vote. The first counts double.
_VOTES = ((0.0, 0.5), (0.5, 0.25), (0.5, 0.25))
_ANSWER_TOKENS = 2048  # A model may think aloud first.
_RULES = (
    f'Answer on one line, with "{SEPARATOR}" between steps and nothing else. If a request needs a '
    "thing or a deed that no step has, write the step that it would take all the same."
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
        barred = f" (Not: {written(sorted(query.barred))}.)" if 0 < len(query.barred) <= 40 else ""
        messages: list[Any] = []
        for question, phrases in (*query.examples, *query.hints):
            messages.append({"role": "user", "content": question})
            messages.append({"role": "assistant", "content": written(phrases)})
        messages.append({"role": "user", "content": query.question + barred})
        # Some chat templates refuse a system message.
        messages[0]["content"] = f"{query.preface}\n\n{_RULES}\n\n{messages[0]['content']}"
        votes: Counter[tuple[str, ...]] = Counter()
        for seed, (temperature, weight) in enumerate(_VOTES):
            with self._errors(RunError):
                reply = self._client.chat.completions.create(
                    model=self._name,
                    messages=messages,
                    temperature=temperature,
                    seed=seed,
                    max_tokens=_ANSWER_TOKENS,
                )
                votes.update({_phrases(reply.choices[0].message.content or ""): weight})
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
            text, log_probs = "", list[float]()
            for token, log_prob in tokens:
                text, log_probs = text + token, [*log_probs, log_prob]
                if finished(text):
                    break
            return Completion(text, float(np.mean(log_probs or [0])))

        return lambda prompt, uniforms: [one(prompt, row) for row in uniforms]

    @contextmanager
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


def _phrases(answer: str) -> tuple[str, ...]:
    answer = answer.rpartition("</think>")[2].strip().lower().removeprefix("steps:")
    parts = (
        re.sub(r"^\d+[.)]|[`*\"]", "", p.strip()) for p in re.split(f"[{SEPARATOR}\n]", answer)
    )
    return tuple(filter(None, (part.strip(" .-") for part in parts)))


def _letters(phrase: str) -> str:
    return re.sub(r"\b(?:the|an?)\b|[\W_]", "", phrase)
