"""From an environment's id to its spec."""

import importlib.metadata
import re
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlsys.core.errors import InputError, suggest
from rlsys.envs.vectors import EnvPoolEnv
from rlsys.job.makers import NAMESPACE
from rlsys.job.modules import import_module


def find_spec(env_id: str, folder: Path) -> EnvSpec:
    module_name, _, name = env_id.rpartition(":")
    if module_name or name.startswith("ALE/"):
        module: Any = import_module(module_name or "ale_py", folder)
        if module_name == "envpool":
            return _pooled(name)
        make: Any = reduce(lambda owner, key: getattr(owner, key, None), name.split("."), module)
        if callable(make) and not _registered(name):
            return _spec_of(make)
    elif name.startswith(f"{NAMESPACE}/"):
        raise InputError(
            f"The environment {name} was made by a function of another program. Give that again, "
            'as overrides={"env.id": function}, or put it in a module and name it with '
            "--set env.id=module:function."
        )
    elif not _registered(name) and not _registered_by_ale(name, folder):
        packages = _gymnasium_packages()
        # By custom, an id begins with the name of the package that registers it.
        if (prefix := re.split("[-/]", name)[0].lower()) in packages:
            import_module(prefix, folder)
        elif owner := next((key for key in packages if _mentions(packages[key], name)), None):
            raise InputError(
                f'{name} is registered by importing {owner}. Write env.id = "{owner}:{name}".'
            )
    if spec := _registered(name):
        return spec
    stem = re.sub(r"-v\d+$", "", name)
    if newest := _registered(stem):
        raise InputError(
            f"There is no environment {name!r} with the installed libraries (Gymnasium "
            f"{gymnasium.__version__}), whose newest version of it is {newest.id}. Write env.id = "
            f'"{env_id.removesuffix(name)}{newest.id}", or leave out the version to get the '
            f"newest. To resume a run on {name}, install the library's release that has it."
        )
    raise InputError(
        f"There is no environment {name!r}. {suggest(name, gymnasium.registry)} For one of your "
        'own, write env.id = "module:Id", where the module registers Id or has a function Id that '
        "makes it."
    )


@cache
def _spec_of(make: Any) -> EnvSpec:
    return EnvSpec(f"{NAMESPACE}/made", make)


@cache
def _pooled(task: str) -> EnvSpec:
    return _spec_of(partial(EnvPoolEnv, task))


def _registered(name: str) -> EnvSpec | None:
    """An id without a version stands for the newest."""
    versions = [
        s for s in gymnasium.registry.values() if name == s.id.removesuffix(f"-v{s.version}")
    ]
    return gymnasium.registry.get(name) or max(versions, key=lambda s: s.version or 0, default=None)


def _registered_by_ale(name: str, folder: Path) -> bool:
    """Ids such as `PongNoFrameskip-v4` do not name the package that registers them."""
    import_module("ale_py", folder)
    return bool(_registered(name))


def _gymnasium_packages() -> dict[str, list[importlib.metadata.PackagePath]]:
    """Return the source files of each installed package that is built on Gymnasium."""
    packages: dict[str, list[importlib.metadata.PackagePath]] = {}
    for library in importlib.metadata.distributions():
        needs = [need.lower() for need in library.requires or () if "extra" not in need]
        if any(need.startswith("gymnasium") for need in needs):
            for file in library.files or ():
                if file.suffix == ".py" and file.parts[0].isidentifier():
                    packages.setdefault(file.parts[0], []).append(file)
    return dict(sorted(packages.items()))


def _mentions(files: list[importlib.metadata.PackagePath], name: str) -> bool:
    """Whether any of the files registers this id with Gymnasium, by the look of it."""
    pattern = re.compile(rb"\bid\s*=\s*[\"']%b(-v\d+)?[\"']" % re.escape(name).encode())
    paths = (Path(file.locate()) for file in files)
    return any(path.is_file() and pattern.search(path.read_bytes()) for path in paths)
