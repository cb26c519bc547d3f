"""The libraries that are installed only on request."""

from importlib.util import find_spec

from rlsys.core.errors import InputError

_MODULES = {
    "onnx": ("onnx", "onnxruntime"),
    "minari": ("minari", "h5py"),
    "mlflow": ("mlflow",),
    "wandb": ("wandb",),
}


def require_extra(extra: str, use: str) -> None:
    if missing := [module for module in _MODULES[extra] if not find_spec(module)]:
        raise InputError(
            f"{use} needs {' and '.join(missing)}, which is not installed. "
            f"Run: pip install 'rlsys[{extra}]'"
        )
