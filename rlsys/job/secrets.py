"""Options that come from environment variables, so that no run, report or message holds them."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote

from rlsys.core.errors import InputError
from rlsys.job.modules import PACKAGE

HIDDEN = "***"
_SEALED, _PAD = "_rlsys_sealed", "RLSYS_PAD"
_ISSUERS = "anthropic|aws|azure|gemini|gh|github|gitlab|google|hf|hub|huggingface|openai|wandb"
# Matched against the end of a name, whose words are in lower case and joined by "_".
_SECRET_NAME = re.compile(
    rf"(?:^|_)(?:(?:api|access|auth|private|secret|licen[cs]e|subscription|{_ISSUERS})_?keys?"
    rf"|(?:api|access|o?auth|bearer|bot|private|refresh|secret|session|{_ISSUERS})_?tokens?"
    r"|[a-z]*passwords?|passwd|passphrase|secret|authorization)$"
)
# A token with any other name may be a piece in a game or a word of a vocabulary.
_GENERATED = re.compile(r"(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{16}")
_IN_TEXT = re.compile(
    r"://[^/\s:@]*:(?P<password>[^/\s]+)@"
    r"|(?<![\w-])(?P<setting>[\w-]+)=(?P<value>[^\s&;?]+)"
    r"|^(?P<header>(?i:authorization|\w+-[\w-]+)): *(?P<content>.+)"
)


def revealed(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with each `{ from_env = "VARIABLE" }` replaced by its value."""

    def reveal(key: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if (name := _variable(key, value)) not in _environment():
            raise InputError(
                f"{_in_job(key)} comes from the environment variable {name}, which is not "
                f"set. Set it, as in `export {name}=...`."
            )
        return _environment()[name]

    return _mapped(options, reveal)


def variables(options: Mapping[str, Any]) -> list[str]:
    """Return the names of the environment variables that the options come from."""
    return sorted({_variable(k, value) for k, value in leaves(options) if isinstance(value, dict)})


def refuse_literal_secrets(options: Mapping[str, Any], where: str) -> None:
    """Refuse a secret that is written out. `where` names the options, such as "env.options"."""
    variables(options)
    for key, value in leaves(options):
        if _secrets(key, value):
            named = key if key == _in_job(key) else f"{key} in {where}"
            raise InputError(
                f"{named} holds a secret, which would be stored with the results and "
                "shown in reports. Put the whole value in an environment variable, and write "
                '{ from_env = "VARIABLE" } in its place.'
            )


def refuse_passwords(tables: Mapping[str, Any]) -> None:
    """Refuse a URI with a password, in sections that have no `from_env`."""
    for key, value in leaves(tables):
        if isinstance(value, str) and any(part["password"] for part in _IN_TEXT.finditer(value)):
            raise InputError(
                f"{key} holds a password, which would be stored with the results and shown in "
                "reports. Take it out of the URI, and put the credentials in environment "
                "variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )


def masked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with the secrets that are written out in them hidden."""

    def mask(key: str, value: Any) -> Any:
        for secret in _secrets(key, value):
            value = str(value).replace(secret, HIDDEN)
        return value

    return _mapped(options, mask)


def scrubbed(text: str, options: Mapping[str, Any]) -> str:
    """Return a message without the options' secrets, as they are or as Python or a URL has them."""
    secrets = []
    for key, value in leaves(options):
        if isinstance(value, dict):
            held = _environment().get(str(value["from_env"]), "").strip()
            secrets += [held, held.removeprefix("Bearer "), *_secrets(key, held)]
        secrets += _secrets(key, value)
    forms = {form for s in secrets if s for form in (s, repr(s)[1:-1], quote(s), quote(s, safe=""))}
    for form in sorted(forms, key=len, reverse=True):
        # A short value is also a part of many harmless words.
        pattern = re.escape(form) if len(form) > 5 else rf"(?<!\w){re.escape(form)}(?!\w)"
        text = re.sub(pattern, HIDDEN, text)
    return text


def seal(names: Iterable[str]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Split variables' values into a file to upload and a variable to set, each random alone.

    Ray shows a job's variables in its record and on command lines, and expands any `$` in them.
    """
    if not (values := {name: _environment()[name] for name in names if name in _environment()}):
        return {}, {}
    text = json.dumps(values).encode()
    pad = os.urandom(len(text))
    return {_SEALED: _xor(text, pad)}, {_PAD: pad.hex()}


def _environment() -> Mapping[str, str]:
    """Return this process's variables, and those that came with the upload that it runs from."""
    sealed = PACKAGE.parent / _SEALED
    if _PAD not in os.environ or not sealed.exists():
        return os.environ
    return {**os.environ, **json.loads(_xor(sealed.read_bytes(), bytes.fromhex(os.environ[_PAD])))}


def _xor(first: bytes, second: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(first, second, strict=True))


def _mapped(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """Change each plain value and each `from_env` table, given its dotted key."""
    if isinstance(value, Mapping) and not (key and "from_env" in value):
        return {k: _mapped(item, change, f"{key}.{k}".lstrip(".")) for k, item in value.items()}
    match value:
        case [str(name), second] if _SECRET_NAME.search(_words(name)) and "header" in key.lower():
            return [name, _mapped(second, change, f"{key}.{name}")]
        case list():
            return [_mapped(item, change, key) for item in value]
    return change(key, value)


def leaves(options: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return each plain value and each `from_env` table, under its dotted key."""
    found: list[tuple[str, Any]] = []
    _mapped(options, lambda key, value: found.append((key, value)))
    return found


def _variable(key: str, table: dict[str, Any]) -> str:
    name = table["from_env"]
    if len(table) > 1 or not isinstance(name, str) or not name.isidentifier():
        raise InputError(
            f'Cannot read {_in_job(key)}. Write {{ from_env = "VARIABLE" }}, with the name of '
            "an environment variable and nothing else."
        )
    return name


def _in_job(key: str) -> str:
    return key if key.startswith("env.wrappers") else f"env.options.{key}"


def _words(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _secrets(key: str, value: Any) -> list[str]:
    """Return the parts of a value that are plainly secret."""
    name = _words(key.rpartition(".")[2])
    if type(value) is int and name in ("password", "api_key"):
        return [str(value)]
    if not isinstance(value, str) or not value:
        return []
    token = name == "token" and re.fullmatch(r"[\w.=+/-]{8,}", value)
    if token or _SECRET_NAME.search(name) or (name.endswith("token") and _GENERATED.search(value)):
        return [value]
    found = []
    for part in _IN_TEXT.finditer(value):
        if part["password"]:
            found.append(part["password"])
        else:
            label = part["setting"] or part["header"]
            found += _secrets(label, part["value"] or part["content"])
    return found
