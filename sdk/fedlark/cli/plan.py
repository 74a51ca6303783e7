"""`fedlark plan`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedlark_core.config.radio import Solver
from fedlark_core.errors import FedlarkError

MAX_FILE_BYTES = 64 << 20


def plan(
    file: Annotated[Path, typer.Argument(help="The instance as JSON, or - for standard input.")],
    solver: Annotated[Solver, typer.Option(help="The optimum, or the published baseline.")] = "global",
) -> None:
    """Solve one optimizer instance and print the plan as JSON. An infeasible one is not an error."""
    from fedlark import planning

    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise FedlarkError(f"{file} is above the limit of {MAX_FILE_BYTES >> 20} MiB")
        instance = json.loads(content)
    except OSError as error:
        raise FedlarkError(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise FedlarkError(f"{file} is not valid JSON: {error}") from error
    print(json.dumps(planning.plan(instance, solver)))
