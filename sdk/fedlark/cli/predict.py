"""`fedlark export` and `fedlark predict`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

Source = Annotated[
    Path, typer.Argument(help="A run's folder, an edge's state folder, or an exported .safetensors file.")
]
Node = Annotated[str | None, typer.Option(help="Use this node's model. Without it: a run's global model.")]
Method = Annotated[str | None, typer.Option(help="By default personal, then fedavg, then the only one.")]
Dataset = Annotated[str | None, typer.Option(help="In a state folder, if several datasets have that node.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing file.")]
Plugins = Annotated[
    list[str] | None,
    typer.Option("--plugin", metavar="MODULE|FILE.py", help="Registers your own model."),
]


def export(
    source: Source,
    out: Annotated[Path, typer.Option(help="NAME.safetensors or NAME.onnx; a bare NAME writes both.")] = Path(
        "model"
    ),
    node: Node = None,
    method: Method = None,
    dataset: Dataset = None,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
) -> None:
    """Write a model with its preprocessing, as safetensors and ONNX."""
    from fedlark.link_controller import LinkController
    from fedlark.plugins import load_plugins
    from fedlark.predictor import Predictor, find_model

    load_plugins(plugins or ())
    model, origin = find_model(source, node, method, dataset)
    paths = (LinkController if model.blueprint.controller else Predictor)(model).export(out, overwrite)
    typer.echo(f"Wrote {origin} to {' and '.join(map(str, paths))}")


def predict(
    source: Source,
    rows: Annotated[
        Path, typer.Argument(help="A table with the model's columns, in any format that `run` reads.")
    ],
    out: Annotated[Path | None, typer.Option(help="A CSV file. By default, standard output.")] = None,
    node: Node = None,
    method: Method = None,
    dataset: Dataset = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="For a file that leaves it open.")] = None,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
) -> None:
    """Give each row of a table its probability of an error or of each class, or its prediction, as CSV."""
    import pandas as pd

    from fedlark.plugins import load_plugins
    from fedlark.predictor import Predictor, write_new
    from fedlark.spreadsheet import safe_csv

    load_plugins(plugins or ())
    predictor = Predictor.load(source, node, method, dataset)
    read = predictor.read(rows, decimal)
    form, answers = predictor.model.encoding.form, predictor.frame_answers(read)
    if form.target_array:
        names = [f"predicted_{form.target_array.name}{index}" for index in range(answers.shape[1])]
    elif predictor.targets:
        names = [f"predicted_{name}" for name in predictor.targets]
    elif predictor.predicts_errors:
        names, answers = ["error_probability"], answers[:, [predictor.classes.index("1")]]
    else:
        names = [f"probability_{name}" for name in predictor.classes]
    if form.window and form.window.horizon:  # It stands beside the latest row, and is not about that row.
        names = [f"{name}_{form.window.horizon}_ahead" for name in names]
    answers = answers.astype("f4") if predictor.targets else answers.round(6)
    added = pd.DataFrame(answers, range(predictor.history - 1, len(read)), names)
    frame = read.to_pandas().drop(columns=names, errors="ignore").join(added)
    content = safe_csv(frame).encode()
    if out is None:
        sys.stdout.buffer.write(content)
    else:
        write_new({out: content}, overwrite)
    typer.echo(f"Predicted {len(added):,} rows ({read.dropped} dropped) with {predictor.origin}", err=True)
    if node is None and "node" in frame.columns:
        typer.echo("The column 'node' was not used: --node picks a node's own model", err=True)
