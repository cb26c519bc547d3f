"""What decides a worker's bits: its software and its processor."""

import platform
import re
import resource
from functools import cache
from importlib import metadata
from pathlib import Path

import rlsys
from rlsys.core.portable import is_portable

_LIBRARIES = ("numpy", "gymnasium", "mujoco", "ale-py", "torch", "cma")
_ANY_CPU = "any x86-64 with AVX2"
_REMEDY = " (a run begun with portable = true has the same bits on any x86-64 CPU with AVX2)"


@cache
def describe_platform() -> dict[str, str]:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    versions = {"rlsys": rlsys.__version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        found = next(iter(metadata.distributions(name=library)), None)
        versions[library] = found.version if found else "not installed"
    if is_portable():
        return {**versions, "libc": " ".join(platform.libc_ver()), "cpu": _ANY_CPU}
    return {
        **versions,
        "cpu": f"{platform.machine()} {model[1] if model else platform.processor()}",
    }


def peak_bytes() -> int:
    """The most memory that this process has held."""
    unit = 1 if platform.system() == "Darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def platform_differences(recorded: dict[str, str], found: dict[str, str]) -> list[str]:
    return [
        f"{key} is {found.get(key)}, not {value}" + _REMEDY * (key == "cpu")
        for key, value in recorded.items()
        if found.get(key) != value
    ]
