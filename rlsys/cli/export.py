"""`rlsys export`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli.output import Json, emit, table


def command(
    source: Annotated[
        str, typer.Argument(help="A run's folder (RUN@best or RUN@120 for another checkpoint).")
    ],
    out: Annotated[str | None, typer.Option(help="The model's file. Default: policy.onnx.")] = None,
    masks: Annotated[
        bool | None,
        typer.Option(help="Whether the model takes an action mask. Default: as the environment."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a policy as an ONNX model.

    Example: rlsys export runs/hover --out policy.onnx
    """
    result = rlsys.export(source, out=out, masks=masks)
    rows = [
        (side[:-1], name, end["type"], end["shape"])
        for side in ("inputs", "outputs")
        for name, end in result[side].items()
    ]
    lines = [
        table(("", "name", "type", "shape"), rows),
        f"In onnxruntime it matched the policy to within {result['difference']:.1g}.",
        f"Model: {result['out']}",
    ]
    emit(result, "\n".join(lines), as_json)
