"""`flowtime dlt`. Each command imports what it needs, so that `--help` starts at once."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from flowtime_dlt.errors import DltError

app = typer.Typer(
    help="Split a load that can be cut anywhere over a root and its children.",
    no_args_is_help=True,
)


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds every random choice.")]
Count = Annotated[int, typer.Option(min=100, max=1_000_000, help="Configurations to generate.")]
ModelFile = Annotated[
    Path | None, typer.Option(help="A network from `flowtime dlt train`, not the shipped one.")
]


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except DltError as error:
        print(f"flowtime: {error}", file=sys.stderr)
        raise typer.Exit(1) from None


@app.command()
@_refusals()
def solve(
    file: Annotated[
        Path | None,
        typer.Argument(help="JSON as for POST /dlt, or - for standard input. Options override it."),
    ] = None,
    load_gb: Annotated[float | None, typer.Option(help="The size of the load.")] = None,
    root_gflops: Annotated[float | None, typer.Option(help="The root's speed.")] = None,
    child: Annotated[
        list[str] | None,
        typer.Option(help="GFLOPS:LINK or ID=GFLOPS:LINK, the link in MB/s. One for each child."),
    ] = None,
    gflop_per_gb: Annotated[
        float | None, typer.Option(help="The computation that one GB needs.", show_default="100")
    ] = None,
    order: Annotated[
        Literal["optimal", "given"] | None,
        typer.Option(help="The sending order.", show_default="optimal"),
    ] = None,
    diagram: Annotated[
        Path | None, typer.Option(help="Draw the timing diagram: a .png, .svg or .pdf file.")
    ] = None,
    model: ModelFile = None,
    as_json: AsJson = False,
) -> None:
    """Find each processor's exact share, and the time that the load takes."""
    from flowtime_dlt.answers import answer
    from flowtime_dlt.files import parse_child, read_configuration
    from flowtime_dlt.predictor import load_predictor
    from flowtime_dlt.tables import print_answer

    if file is None and (load_gb is None or root_gflops is None):
        raise DltError("give a JSON file, or --load-gb and --root-gflops with any --child options")
    options = {
        "load_gb": load_gb,
        "root_gflops": root_gflops,
        "children": [parse_child(text) for text in child] if child else None,
        "gflop_per_gb": gflop_per_gb,
        "order": order,
    }
    configuration = read_configuration(file, options)
    result = answer(configuration, load_predictor(model))
    if diagram:
        from flowtime_dlt.plots import draw_timing

        draw_timing(result, diagram)
    if as_json:
        print(json.dumps(result.model_dump()))
    else:
        print_answer(result, configuration.load_gb)


@app.command()
@_refusals()
def train(
    out: Annotated[Path, typer.Option(help="Where to save the network.")] = Path("dlt.safetensors"),
    recipe: Annotated[
        Literal["default", "paper"],
        typer.Option(help="`paper` is the published recipe, which is less accurate."),
    ] = "default",
    samples: Count = 100_000,
    max_epochs: Annotated[int, typer.Option(min=1, help="Stop here at the latest.")] = 200,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Train the network on generated configurations, and test it on a held-out tenth."""
    from flowtime_dlt import training
    from flowtime_dlt.evaluation import accuracy
    from flowtime_dlt.files import prepare_output, write_output
    from flowtime_dlt.tables import print_accuracy

    def show_progress(epoch: int, loss: float) -> None:
        print(f"epoch {epoch}: validation loss {loss:.5f}", file=sys.stderr)

    prepare_output(out)
    trained = training.train(training.RECIPES[recipe], samples, max_epochs, seed, show_progress)
    write_output(out, trained.predictor.to_bytes())
    held_out = accuracy(trained.predictor, trained.held_out)
    if as_json:
        print(json.dumps({"out": str(out), "epochs": trained.epochs, "held_out": asdict(held_out)}))
    else:
        print_accuracy({"held out": held_out})
        print(f"Saved {out} after {trained.epochs} epochs.")


@app.command()
@_refusals()
def evaluate(
    model: ModelFile = None,
    samples: Count = 10_000,
    seed: Seed = 0,
    plot: Annotated[
        Path | None, typer.Option(help="Draw predicted against exact: a .png, .svg or .pdf file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the network with the exact solver on fresh configurations."""
    from flowtime_dlt import evaluation
    from flowtime_dlt.predictor import load_predictor
    from flowtime_dlt.tables import print_report

    predictor = load_predictor(model)
    report, fresh = evaluation.evaluate(predictor, samples, seed)
    if plot:
        from flowtime_dlt.plots import draw_evaluation

        draw_evaluation(report, fresh.t_star, predictor.from_features(fresh.features), plot)
    if as_json:
        print(json.dumps(asdict(report)))
    else:
        print_report(report)
