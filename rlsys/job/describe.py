"""A job written out for people: as TOML, as command-line settings, and as a reference page."""

import json
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import tomli_w

from rlsys.job.load import sections
from rlsys.job.schema import Job

_INTRODUCTION = """\
# Job reference

A job is a TOML file. Only `env.id` is required, and an unknown key is an error. `rlsys jobs NAME`
prints a job with all its defaults, and `--set KEY=VALUE` overrides one dotted key, with VALUE read
as TOML or else as text. A job file may have up to 1 MiB and nest 16 deep. `make reference` writes
this page from the schema.
"""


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


def as_toml(job: Job) -> str:
    """Write every key with its description. Keys that have no value appear as comments."""
    lines = []
    for name, kind in sections().items():
        section = getattr(job, name) if name else job
        if section is None:
            continue
        if name:
            lines += ["", f"[{name}]"]
        for key, field in kind.model_fields.items():
            if name or key not in sections():
                value = getattr(section, key)
                setting = f"# {key} =" if value is None else f"{key} = {toml_value(value)}"
                lines += [f"# {field.description}", setting]
    return "\n".join(lines) + "\n"


def reference() -> str:
    """Return the job reference as a Markdown page."""
    lines = [_INTRODUCTION]
    for name, kind in sections().items():
        lines += [f"## `[{name}]`" if name else "## Top level", "", str(kind.__doc__).strip(), ""]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in kind.model_fields.items():
            if not name and key in sections():
                continue
            if field.is_required():
                default = "required"
            else:
                default = "unset" if field.default is None else f"`{toml_value(field.default)}`"
            meaning = str(field.description)
            if get_origin(field.annotation) is Literal:
                meaning += f" One of {', '.join(map(json.dumps, get_args(field.annotation)))}."
            lines.append(f"| `{key}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
