"""`rlsys serve`."""

from typing import Annotated

import typer

from rlsys.cli.output import Json, emit, table
from rlsys.cli.plan import Encoder, Model

app = typer.Typer(
    no_args_is_help=True,
    help="Keep a planner running on a cluster, for many jobs to share.\n\n"
    "Example: rlsys serve start --address auto --cpus 2",
)

Cluster = Annotated[str, typer.Option("--address", help="The Ray cluster's HOST:PORT, or auto.")]
Name = Annotated[str, typer.Option(help='The planner. Training jobs ask the one named "planner".')]


@app.command()
def start(
    address: Cluster,
    name: Name = "planner",
    model: Model = None,
    encoder: Encoder = None,
    cpus: Annotated[int, typer.Option(help="CPUs to reserve and compute on.")] = 1,
    gpus: Annotated[float, typer.Option(help="A GPU, or a share of one.")] = 0,
    queue: Annotated[int, typer.Option(help="Requests held at once. Further clients wait.")] = 32,
    as_json: Json = False,
) -> None:
    """Start a planner and load its models. It stays until it is stopped.

    Example: rlsys serve start --address auto --cpus 2
    """
    from rlsys.commands.plan import start_planner

    status = start_planner(
        address, name=name, model=model, encoder=encoder, cpus=cpus, gpus=gpus, queue=queue
    )
    text = f'The planner is ready. Try: rlsys plan "make coffee" --address {address} --name {name}'
    emit(status, text, as_json)


@app.command("list")
def list_(address: Cluster, as_json: Json = False) -> None:
    """List the cluster's planners.

    Example: rlsys serve list --address auto
    """
    from rlsys.commands.plan import list_planners

    planners = list_planners(address)["planners"]
    columns = ("name", "state", "model", "cpus", "gpus", "pending", "answered")
    text = table(columns, [[planner.get(column) for column in columns] for planner in planners])
    emit({"planners": planners}, text if planners else "No planner is running.", as_json)


@app.command()
def stop(address: Cluster, name: Name = "planner", as_json: Json = False) -> None:
    """Stop a planner, and free what it reserved.

    Example: rlsys serve stop --address auto
    """
    from rlsys.commands.plan import stop_planner

    emit(stop_planner(address, name=name), f"Stopped the planner {name!r}.", as_json)
