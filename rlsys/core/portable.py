"""`portable = true`: the kernels that every x86-64 CPU with AVX2 has, and no others.

Libraries choose their kernels as they load, so a process is portable from its start or never. The C
library's mathematics needs no setting, since it has one choice for all these CPUs.
"""

import os
import sys
from collections.abc import Iterable
from functools import cache

from rlsys.core.errors import InputError
from rlsys.core.hash_seed import FIXED_ORDER

VARIABLES = {
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENBLAS_L2_SIZE": "512",  # Or the size of the cache could choose that of the blocks.
    # The names of NumPy 2.4, and then those of earlier versions.
    "NPY_DISABLE_CPU_FEATURES": "X86_V4,AVX512_ICL,AVX512_SPR,AVX512F,AVX512CD,AVX512_KNL,"
    "AVX512_KNM,AVX512_SKX,AVX512_CLX,AVX512_CNL",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
    "OPENCV_IPP": "avx2",
    **FIXED_ORDER,
}
#: Whether the calling program had loaded NumPy before it imported rlsys.
NUMPY_CAME_FIRST = "numpy" in sys.modules
_SET = VARIABLES.items() <= os.environ.items()


class OtherKernelsError(InputError):
    """A portable job has met a process that is not."""

    #: What the jobs name: their environments, and any classes and functions.
    references: Iterable[str] = ()


def other_kernels(references: Iterable[str]) -> OtherKernelsError:
    settings = " ".join(f"{name}={value}" for name, value in VARIABLES.items())
    error = OtherKernelsError(
        "The job has portable = true, but NumPy is already loaded in this process with other "
        "kernels, so with workers=0 it would give other bits. Use workers=1 or more, import rlsys "
        f"before NumPy and torch, or start Python with: {settings}"
    )
    error.references = list(references)
    return error


def can_be_portable() -> bool:
    return bool({"AVX2", "X86_V3"} & _instructions())


@cache
def is_portable() -> bool:
    """Whether this process has the portable kernels. The variables may have been set too late."""
    if not (_SET and can_be_portable()):
        return False
    from threadpoolctl import threadpool_info

    kernels = {each["architecture"] for each in threadpool_info() if "architecture" in each}
    wider = any("512" in name or name == "X86_V4" for name in _instructions())
    return kernels <= {VARIABLES["OPENBLAS_CORETYPE"]} and not wider


def _instructions() -> set[str]:
    import numpy as np

    used = np.show_config(mode="dicts")["SIMD Extensions"]
    return {*used.get("baseline", ()), *used.get("found", ())}
