"""A job written out for people: as TOML, and as command-line settings."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from rlsys.job.load import sections
from rlsys.job.schema import Job
from rlsys.job.secrets import masked
from rlsys.job.section import Section


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{toml_value(k)} = {toml_value(v)}" for k, v in value.items() if v is not None)
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    if not isinstance(value, bool | int | float):
        value = str(value)
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")


def as_settings(overrides: Mapping[str, Any]) -> list[str]:
    """Return the command-line arguments that apply `overrides`."""
    return [
        word for key, value in overrides.items() for word in ("--set", f"{key}={toml_value(value)}")
    ]


def as_toml(job: Job, algorithm: type[Section] = Section) -> str:
    """Write every key with its description. Keys that have no value appear as comments.

    Args:
        algorithm: The class that describes the algorithm's own keys.
    """
    tables, lines = job.model_dump(), []
    tables["env"]["options"] = masked(job.env.options)
    for name, kind in sections().items():
        if (values := tables[name] if name else tables) is None:
            continue
        lines += ["", f"[{name}]"] if name else []
        fields = kind.model_fields | (algorithm.model_fields if name == "algorithm" else {})
        for key, value in values.items():
            if name or key not in sections():
                meaning = fields[key].description if key in fields else None
                lines += [f"# {line}" for line in (meaning or "").splitlines()]
                lines.append(f"# {key} =" if value is None else f"{key} = {toml_value(value)}")
    return "\n".join(lines) + "\n"
