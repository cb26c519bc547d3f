"""Finding an OpenGL with which MuJoCo can draw. A bad one may abort, so a child tries it."""

import os
import sys
from contextlib import closing, suppress
from functools import cache
from typing import cast

from rlsys.core.child import call_in_child
from rlsys.core.errors import InputError, RunError
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.factory import EnvFactory


def opengl_settings(env_factory: EnvFactory) -> dict[str, str]:
    """Return the environment variables under which an environment, once built, can draw."""
    if "gymnasium.envs.mujoco.mujoco_rendering" not in sys.modules:
        return {}
    with closing(env_factory.build(plain=True)) as env:
        if not hasattr(cast(GymnasiumBatch, env).copies[0].unwrapped, "mujoco_renderer"):
            return {}
    chosen = os.environ.get("MUJOCO_GL")
    usual = ["egl", "osmesa", "glfw"] if sys.platform == "linux" else ["glfw"]
    backends = [chosen] if chosen else usual
    if backend := next(filter(_works, backends), None):
        return {"MUJOCO_GL": backend}
    raise InputError(
        f"{env_factory.id} needs OpenGL to draw, and none works here "
        f"(tried {', '.join(backends)}). "
        "Install a software one, on Debian or Ubuntu with `apt install libosmesa6`"
        f"{', and unset MUJOCO_GL' if chosen else ''}."
    )


@cache
def _works(backend: str) -> bool:
    def draw() -> None:
        import mujoco

        mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 8, 8).close()

    with suppress(RunError):
        call_in_child(draw, "Drawing", {**os.environ, "MUJOCO_GL": backend}, timeout_s=60)
        return True
    return False
