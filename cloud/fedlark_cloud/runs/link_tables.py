"""The rows and captions of a result's tables of link adaptation."""

from collections.abc import Iterator

from fedlark_cloud.runs.wording import NONE, counted, number, percent
from fedlark_core.link_results import LinkLoop, LinkShadow
from fedlark_core.results import Result

Parts = tuple[str, list[dict[str, str]], str]
"""A table's title, rows and caption."""


def link_tables(result: Result) -> Iterator[Parts]:
    for name, method in result.methods.items():
        if "link_loop" in method.details:
            yield _closed_loop(name, LinkLoop.model_validate(method.details["link_loop"]), len(method.nodes))
        if "link_shadow" in method.details:
            yield _shadow(name, LinkShadow.model_validate(method.details["link_shadow"]))


def _row(name: str, throughput: float, error_rate: float, reference: float | None) -> dict[str, str]:
    return {
        "controller": name,
        "throughput": number(throughput),
        "gain %": f"{100 * (throughput / reference - 1):+.1f}" if reference else NONE,
        "errors %": percent(error_rate),
    }


def _closed_loop(name: str, loop: LinkLoop, links: int) -> Parts:
    olla = loop.olla
    rows = [
        _row(name, loop.link.throughput, loop.link.error_rate, olla.throughput),
        _row(f"OLLA, step {loop.olla_step_db:g} dB", olla.throughput, olla.error_rate, None),
        _row("true-SINR bound", loop.bound.throughput, loop.bound.error_rate, olla.throughput),
    ]
    caption = (
        f"On {counted(links, 'new radio')}, over the first {loop.frames:,} frames of each. Throughput is in "
        "the MCS table's unit, by default bits a symbol. OLLA has the step that carried most."
    )
    return "Closed loop (simulated)", rows, caption


def _shadow(name: str, shadow: LinkShadow) -> Parts:
    rows = [
        _row(f"{name} (estimated)", shadow.own_throughput, shadow.own_error_rate, shadow.throughput),
        _row("as logged", shadow.throughput, shadow.error_rate, None),
    ]
    caption = (
        "On each node's test rows. The controller's own choices were not sent, so their figures rest on its "
        f"model. It foresaw {percent(shadow.predicted_error_rate)}% errors in what was sent, with a log loss "
        f"of {number(shadow.log_loss)}; it is of use if that is below OLLA's {number(shadow.olla_log_loss)}."
    )
    return "Shadow mode", rows, caption
