"""The tables of the vehicles study."""

from fedlark.report.blocks import NONE, Table, number, percent
from fedlark.report.tables import cost
from fedlark_core.config.vehicles import REFERENCE
from fedlark_core.results import MethodResult, Result
from fedlark_core.tasks.vehicles import HeldOut


def tables(result: Result) -> list[Table]:
    return [_accuracy(result), cost(result)] if result.methods else []


def held_out(method: MethodResult) -> HeldOut | None:
    """A user's own method may not have scored the held-out images."""
    found = method.details.get("held_out")
    return None if found is None else HeldOut.model_validate(found)


def _accuracy(result: Result) -> Table:
    reference = result.methods.get(REFERENCE)
    rows = [
        [
            name,
            number(method.train_loss, 4),
            percent(method.test_accuracy),
            percent(method.frame_accuracy),
            f"{reference.energy_j / method.energy_j:.3g}x" if reference and method.energy_j else NONE,
        ]
        for name, method in result.methods.items()
    ]
    headers = ["method", "training loss", "held-out %", "own rows %", "energy saving"]
    score = next(filter(None, map(held_out, result.methods.values())), None)
    images = f"{score.images:,} images" if score else "images"
    caption = f"Held-out: the {images} that no vehicle holds. Own rows: the vehicles' test rows."
    if not reference:
        return Table("Accuracy", headers[:-1], [row[:-1] for row in rows], caption)
    return Table(
        "Accuracy", headers, rows, f"{caption} The saving is {REFERENCE}'s energy over the method's."
    )
