"""`rlsys export`."""

from typing import Annotated

import typer

import rlsys
from rlsys.cli.output import Json, emit, table


def command(
    source: Annotated[
        str, typer.Argument(help="A run's folder (or RUN@best, RUN@120), or a dataset's.")
    ],
    out: Annotated[str | None, typer.Option(help="The model's file. Default: policy.onnx.")] = None,
    masks: Annotated[
        bool | None,
        typer.Option(help="Whether the model takes an action mask. Default: as the environment."),
    ] = None,
    sample: Annotated[
        bool | None,
        typer.Option(help="Whether the model's user must sample. Default: as `evaluate` decides."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="The agent or policy id, where a game has several policies.")
    ] = None,
    workers: Annotated[
        int, typer.Option(help="Processes that play the episodes of that decision. 0: this one.")
    ] = 0,
    minari: Annotated[
        str | None, typer.Option(metavar="ID", help="Write the dataset to Minari, under this ID.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a policy as an ONNX model, or a dataset to Minari.

    Example: rlsys export runs/hover --out policy.onnx
    """
    result = rlsys.export(
        source, out=out, masks=masks, sample=sample, agent=agent, minari=minari, workers=workers
    )
    if minari:
        wrote = f"Wrote {result['steps']:,} steps in {result['episodes']:,} episodes as {minari}"
        emit(result, f"{wrote}, in {result['path']}.", as_json)
        return
    rows = [
        (side[:-1], name, end["type"], end["shape"])
        for side in ("inputs", "outputs")
        for name, end in result[side].items()
    ]
    lines = [
        table(("", "name", "type", "shape"), rows),
        f"In onnxruntime it matched the policy to within {result['difference']:.1g}.",
        *(result["warnings"] or ["Take the output `action`, the policy's most likely action."]),
        f"Model: {result['out']}",
    ]
    emit(result, "\n".join(lines), as_json)
