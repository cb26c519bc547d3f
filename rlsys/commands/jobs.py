"""`rlsys jobs`, and the job reference, which this module prints when it is run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from rlsys.core.errors import InputError
from rlsys.envs.factory import EnvFactory
from rlsys.envs.spaces import has_pictures
from rlsys.job.describe import as_toml, toml_value
from rlsys.job.load import dotted, load_job, sections, shipped_jobs
from rlsys.job.schema import Job
from rlsys.job.section import Section
from rlsys.training.catalog import BUILT_IN, find_algorithm, name_of, settled

_INTRODUCTION = """\
# Job reference

A job is a TOML file that holds everything that decides a run's results. This page lists its keys,
and the [glossary](glossary.md) explains lanes, shards, segments and scenarios.

```toml
steps = 50_000

[env]
id = "CartPole-v1"
```

```sh
rlsys train job.toml --set algorithm.learning_rate=3e-4
rlsys jobs job.toml                      # prints the job with all its defaults
```

Only `env.id` is required, and an unknown key is an error. `--set KEY=VALUE` overrides one dotted
key, with VALUE read as TOML or else as text. If `--set` names another algorithm, the file's keys
that the new algorithm does not use are ignored. A job file may have up to 1 MiB and nest 16 deep.
`make reference` writes this page from the schema.
"""


def jobs(
    job: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the shipped `jobs` with their purposes, or one job's tables with all its defaults."""
    if job:
        return in_full(job, overrides)[0].model_dump()
    # The first line of a shipped job says what it is for.
    purposes = {
        name: path.read_text("utf-8").splitlines()[0].lstrip("# ").split(". ")[0].rstrip(".")
        for name, path in shipped_jobs().items()
    }
    return {"jobs": purposes}


def in_full(name: str | Path, overrides: Mapping[str, Any] | None = None) -> tuple[Job, str]:
    """Return a job with all its defaults, and that as TOML."""
    job, traits = load_job(name, overrides), (False, False)
    # It is printed even where its environment cannot be made.
    with suppress(InputError):
        env_factory = EnvFactory.of(job.env, job.folder)
        with closing(env_factory.build()) as env:
            traits = has_pictures(env.observation_space), env_factory.preprocess
    job = settled(job, *traits)
    return job, as_toml(job, find_algorithm(name_of(job), job.folder).Config)


def reference() -> str:
    """Return the job reference as a Markdown page."""
    lines = [_INTRODUCTION]
    for name, kind in sections().items():
        lines += [f"## `[{name}]`" if name else "## Top level", "", *_table(kind)]
        for algorithm in BUILT_IN if name == "algorithm" else ():
            own = find_algorithm(algorithm, Path.cwd())
            lines += [f'### `name = "{algorithm}"`', "", *_table(own.Config)]
            before: dict[str, Any] = {}
            for when, *traits in (("Also", 0, 0), ("For images", 1, 0), ("For Atari", 1, 1)):
                found = dict(dotted(own.defaults(*map(bool, traits))))
                new = [f"`{k} = {toml_value(v)}`" for k, v in found.items() if before.get(k) != v]
                lines += [f"{when} by default: {', '.join(new)}.", ""] if new else []
                before = found
    return "\n".join(lines)


def _table(kind: type[Section]) -> Iterator[str]:
    yield from (str(kind.__doc__).strip(), "", "| Key | Default | Meaning |", "|---|---|---|")
    for key, field in kind.model_fields.items():
        if kind is Job and key in sections():
            continue
        default = "unset" if field.default is None else f"`{toml_value(field.default)}`"
        meaning = str(field.description)
        if get_origin(field.annotation) is Literal:
            meaning += f" One of {', '.join(map(json.dumps, get_args(field.annotation)))}."
        yield f"| `{key}` | {'required' if field.is_required() else default} | {meaning} |"
    yield ""


if __name__ == "__main__":
    print(reference(), end="")
