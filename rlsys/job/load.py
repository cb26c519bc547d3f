"""From a path or a shipped name, and overrides, to a checked job."""

import copy
import json
import re
import reprlib
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from gymnasium import registry
from pydantic import ValidationError

from rlsys.core.errors import InputError, suggest
from rlsys.core.files import MIB, read_text, what_is
from rlsys.job.makers import with_ids
from rlsys.job.modules import SHIPPED
from rlsys.job.other_names import our_name
from rlsys.job.schema import Job
from rlsys.job.secrets import refuse_literal_secrets, refuse_passwords
from rlsys.job.section import Section

MAX_JOB_BYTES = MIB
MAX_NESTING = 16
#: A file's path, a shipped job's name, a job's tables, a checked job, or else an environment: its
#: id, or a class or a function that makes it.
JobSource = str | Path | Mapping[str, Any] | Job | Callable[..., Any]


def shipped_jobs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"), key=lambda path: path.stem)}


def find_job(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if path.is_file() or (path.exists() and not path.is_dir()):
        return path
    shipped = shipped_jobs()
    if str(name) in shipped:
        return shipped[str(name)]
    if found := what_is(path):
        raise InputError(f"{name} is {found}, not a job. Give a TOML file or a shipped name.")
    raise InputError(
        f"There is no job file {name}, and no shipped job or environment of that name. Check the "
        f"path. {suggest(path.stem, shipped)}"
    )


def load_job(job: JobSource, overrides: Mapping[str, Any] | None = None) -> Job:
    """Return a job, with `overrides` from dotted keys to values."""
    if isinstance(job, Job):
        return with_overrides(job, overrides)
    if path := file_of(job):
        tables, folder = _read(path), path.absolute().parent
    else:
        tables, folder = {}, Path.cwd()
        given = job if isinstance(job, Mapping) else {"env.id": job}
        for key in sorted(given, key=lambda key: "." in str(key)):
            _override(tables, key, given[key])
    loaded = build_job(tables, folder, overrides)
    refuse_literal_secrets(loaded.env.arguments, "env.options")
    return loaded


def file_of(job: JobSource) -> Path | None:
    """Return the job's file, or None if it is given as tables or as an environment."""
    if isinstance(job, Mapping | Job) or callable(job):
        return None
    if not isinstance(job, str | PathLike):
        raise InputError(
            f"A job cannot be a {type(job).__name__}. Give a file's path, a shipped job's name, a "
            "dictionary of its keys, or an environment's id, class or function."
        )
    if isinstance(job, str) and job not in shipped_jobs() and not Path(job).is_file():
        registered = (spec.id.removesuffix(f"-v{spec.version}") for spec in registry.values())
        if re.search(r"-v\d+$|^[\w.]+:\w|^ALE/\w+$", job) or job in registered:
            return None
    return find_job(job)


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path, "job file", MAX_JOB_BYTES)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} nests more than {MAX_NESTING} deep. Flatten it.") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        # Escaped, a non-breaking space or a curly quote shows for what it is.
        line = ": " + ascii(text.split("\n")[int(number[1]) - 1][:80]) if number else ""
        raise InputError(
            f"{path} is not valid TOML: {error}{line}. Write each line as key = value, with plain "
            "spaces, straight quotes around text, a decimal point, and # before a comment."
        ) from None


def build_job(
    tables: Mapping[str, Any], folder: Path, overrides: Mapping[str, Any] | None = None
) -> Job:
    """Check a job's tables. Paths in them start at `folder`, and in `overrides` at the cwd."""
    _refuse_deep(tables)
    merged = copy.deepcopy(dict(tables))
    _resolve_paths(merged, folder)
    for key, value in (overrides or {}).items():
        _override(merged, key, value)
    _refuse_deep(merged)
    _resolve_paths(merged, Path.cwd())
    try:
        job = Job.model_validate(merged)
    except ValidationError as error:
        raise explained(error) from None
    job._folder = folder
    refuse_passwords(job.model_dump(include={"algorithm", "route", "agents"}))
    given = tables.get("algorithm", {})
    if isinstance(given, dict) and given.get("name") != job.algorithm.name:
        written = {f"algorithm.{key}" for key in given} | {key for key, _ in dotted(tables)}
        overridden = {key for key, _ in dotted(overrides or {})}
        job._inherited = frozenset(written - overridden - set(overrides or ()))
    return job


def with_overrides(job: Job, overrides: Mapping[str, Any] | None) -> Job:
    changed = build_job(job.model_dump(exclude_unset=True), job.folder, overrides)
    changed._inherited |= job._inherited
    if changed.env.arguments != job.env.arguments:
        refuse_literal_secrets(changed.env.arguments, "env.options")
    return changed


def continuing(job: Job, stored: Job) -> Job:
    """Give the keys that a job leaves unset their stored values, whatever the defaults now are."""
    if re.sub(r"-v\d+$", "", stored.env.id) == job.env.id:  # The version is left unset.
        job = with_overrides(job, {"env.id": stored.env.id})
    filled = with_defaults(job, stored.model_dump(exclude={"runtime"}))
    filled._inherited |= stored._inherited
    return filled


def with_defaults(job: Job, defaults: Mapping[str, Any]) -> Job:
    """Give the keys that a job leaves unset the values in these tables."""

    def merged(under: Any, over: Any) -> Any:
        if not (isinstance(under, Mapping) and isinstance(over, Mapping)):
            return over
        return {**under, **{key: merged(under.get(key), value) for key, value in over.items()}}

    filled = build_job(merged(defaults, job.model_dump(exclude_unset=True)), job.folder)
    filled._inherited = job._inherited
    return filled


def explained(error: ValidationError, section: str = "", known: Iterable[str] = ()) -> InputError:
    """Say what is wrong with a job, or with one of its sections that has the `known` keys."""
    names = [f"{section}.{name}" for name in known] + [
        f"{title}.{name}".lstrip(".")
        for title, kind in sections().items()
        for name in kind.model_fields
    ]
    return InputError("\n".join(_explain(each, section, names) for each in error.errors()[:5]))


def parse_overrides(settings: Iterable[str] | None) -> dict[str, Any]:
    """Read KEY=VALUE settings."""
    overrides = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals or not key.strip():
            raise InputError(f"Cannot read {setting!r}. Write KEY=VALUE, such as seed=1.")
        overrides[key.strip()] = parse_value(text)
    return overrides


def parse_value(text: str) -> Any:
    """Read a value as TOML, or else as a string."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        return text
    return value


def dotted(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value of nested tables under its dotted key."""
    for key, value in tables.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def sections() -> dict[str, type[Section]]:
    """Return the class of each section, with the top level under the empty name."""
    found: dict[str, type[Section]] = {"": Job}
    for name, field in Job.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                found[name] = kind
    return found


def _override(tables: dict[str, Any], key: str, value: Any) -> None:
    if not isinstance(key, str):
        raise InputError(f"A job's keys are text, and {key!r:.80} is not. Write it in quotes.")
    *parents, last = key.split(".")
    value = with_ids(key, value)
    for parent in parents:
        if tables.get(parent) is None:
            tables[parent] = {}
        tables = tables[parent]
        if not isinstance(tables, dict):
            raise InputError(f"Cannot set {key}: {parent} is a value, not a section. Set it whole.")
    try:
        # This turns the tuples, paths and NumPy numbers of Python callers into plain values.
        text = json.dumps(value, default=lambda v: str(v) if isinstance(v, Path) else v.tolist())
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"Cannot set {key} to {reprlib.repr(value)}. Give a number, text, list or table."
        ) from None
    tables[last] = json.loads(text)


def _resolve_paths(tables: dict[str, Any], folder: Path) -> None:
    for name, key in (("language", "model"), ("route", "archive")):
        section = tables.get(name)
        path = section.get(key) if isinstance(section, dict) else None
        if path and isinstance(path, str) and "://" not in path:
            tables[name][key] = str(folder / Path(path).expanduser())


def _refuse_deep(value: Any, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"The job nests more than {MAX_NESTING} deep. Flatten it.")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_deep(item, depth + 1)


def _explain(error: Any, section: str, known: list[str]) -> str:
    key = ".".join(map(str, [section, *error["loc"]])).lstrip(".")
    if error["type"] == "extra_forbidden":
        misplaced = [name for name in known if name.rpartition(".")[2] == error["loc"][-1]]
        advice = f"Did you mean {misplaced[0]!r}?" if misplaced else suggest(key, known)
        advice = our_name(str(error["loc"][-1]), section, known) or advice
        return f"The job has an unknown key {key!r}. {advice}"
    if error["type"] == "missing" and section:
        return f"The job needs {key}. Add it under [{section}]."
    if error["type"] == "missing":
        return 'The job needs env.id. Add an [env] section with, say, id = "CartPole-v1".'
    if error["type"] == "model_type":
        return f"The job's {key} must be a section. Write [{key}] with its keys below."
    reason = error["msg"].removeprefix("Value error, ").rstrip(".")
    if isinstance(error["input"], dict) and error["type"] == "value_error":
        return f"The job's {key or 'settings'} cannot be used: {reason}."
    return f"The job's {key} cannot be {error['input']!r:.80}: {reason[0].lower()}{reason[1:]}."
