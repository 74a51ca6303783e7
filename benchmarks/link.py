"""LinkController beside Sionna's OLLA, on Sionna's TDL channels and PHY abstraction. All is simulated.

In each scenario, `fedlark.run("link")` learns from the logs that Sionna's OLLA wrote on some links. The
controller then runs on other links, each a new radio. OLLA gets the same reports, feedback and luck, and for
each figure the step that carries most in hindsight. Sionna's part takes minutes, and is kept in FOLDER.
Gains are in percent of OLLA's throughput, and errors are ours / OLLA's. `steady` is the gain over the best
step whose errors stay near the target, and `bound` is what the true SINR would gain.

python benchmarks/link.py SIONNA_VENV FOLDER [throughput|tuning|speed]
"""

import subprocess
import sys
import time
from pathlib import Path

import link_scenarios as plan
import numpy as np
import pandas as pd

import fedlark
from fedlark import LinkController
from fedlark_core.config.mcs_tables import mcs_table
from fedlark_edge.link.closed_loop import Link, carried, run_bound, run_controller

TABLES = {1: "nr-64qam", 2: "nr-256qam"}
CLEAR, FIRST, AFTER_LOSS = slice(plan.CLEAR_FRAMES), slice(1000), slice(plan.CLEAR_FRAMES, None)
HELD_ERROR_RATE = 1.05 * plan.TARGET


def sionna(venv: Path, folder: Path, names: list[str]) -> str:
    command = [venv / "bin/python", Path(__file__).with_name("link_sionna.py"), folder, *names]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def prepare(folder: Path, name: str) -> tuple[object, list[Link], list[np.ndarray]]:
    """The fleet's model, the links to test it on, and what OLLA sent on those at each step."""
    scenario, stored = plan.SCENARIOS[name], dict(np.load(folder / f"{name}.npz"))
    # Sionna has no curves for some MCS. They always fail here, and the controller is not told.
    true_table = mcs_table({mcs: (max(bits, 1), mcs) for mcs, bits in enumerate(stored["bits"])})
    links = [
        Link(
            table=true_table,
            chances=stored["chances"][n],
            draws=stored["draws"][n],
            columns={scenario.report: stored["report"][n]} if scenario.report else {},
            reports_db=stored["report_db"][n],
            known_at=stored["known_at"][n],
        )
        for n in range(len(stored["draws"]))
    ]
    sent = dict(zip(stored["steps_db"], stored["olla"].swapaxes(0, 1).astype(int), strict=True))
    logs = {
        f"link{n}": pd.DataFrame(links[n].log(sent[scenario.logged_step_db][n]))[: plan.LOGGED_FRAMES]
        for n in range(plan.LOGGED_LINKS)
    }
    settings = {
        "feedback_delay": scenario.feedback_delay + scenario.shuffled - 1,
        "target": plan.TARGET,
        "table": TABLES[scenario.table],
    }
    result, tested = fedlark.run("link", data=logs, link=settings), slice(plan.LOGGED_LINKS, None)
    model = LinkController.load(result.folder).model
    return model, links[tested], [sent[step][tested] for step in plan.STEPS_DB]


def figures(folder: Path, name: str) -> list[float]:
    """In percent, for the columns of `table`."""
    model, links, ollas = prepare(folder, name)
    sent = [run_controller(link, LinkController(model)) for link in links]
    found = []
    for frames in (CLEAR, FIRST, AFTER_LOSS):
        ours, best = carried(links, sent, frames), max(carried(links, each, frames) for each in ollas)
        found += [ours.throughput / best.throughput - 1, ours.error_rate, best.error_rate]
    steps = [carried(links, each, CLEAR) for each in ollas]
    held = [each for each in steps if each.error_rate <= HELD_ERROR_RATE]
    steady = max(held) if held else min(steps, key=lambda each: each.error_rate)
    found.append(carried(links, sent, CLEAR).throughput / steady.throughput - 1)
    found.append(carried(links, list(map(run_bound, links)), CLEAR).throughput / max(steps).throughput - 1)
    return [100 * each for each in found]


def line(name: str, values) -> None:
    windows = [f"{values[n]:+.1f} | {values[n + 1]:.1f} / {values[n + 2]:.1f}" for n in (0, 3, 6)]
    print("|", " | ".join([name, *windows, f"{values[9]:+.1f}", f"{values[10]:+.0f}"]), "|", flush=True)


def table(venv: Path, folder: Path, groups: dict[str, list[str]]) -> None:
    names = list(dict.fromkeys(name for group in groups.values() for name in group))
    if missing := [name for name in names if not (folder / f"{name}.npz").exists()]:
        sionna(venv, folder, missing)
    print("| scenario | gain | errors | first 1,000 | errors | after the loss | errors | steady | bound |")
    print("|---" * 9 + "|")
    found = {}
    for name in names:
        found[name] = figures(folder, name)
        line(name, found[name])
    for title, group in groups.items():
        line(f"mean: {title}", np.mean([found[name] for name in group], 0))


def speed(venv: Path, folder: Path) -> None:
    if not (folder / "walk.npz").exists():
        sionna(venv, folder, ["walk"])
    model, links, _ = prepare(folder, "walk")
    seconds = []
    for link in links:
        controller, sent, choices = LinkController(model), [], {}
        for outcomes, report in zip(link.arrivals(sent), link.columns["sinr_db"].tolist(), strict=True):
            start = time.perf_counter()
            for frame, error in outcomes:
                controller.observe(choices.pop(frame), error)
            choice = controller.choose({"sinr_db": report})
            seconds.append(time.perf_counter() - start)
            choices[len(sent)] = choice
            sent.append(choice.mcs)
    ours, theirs = 1e6 * np.array(seconds), 1e6 * float(sionna(venv, folder, []))
    print(
        f"| `choose` plus `observe`, learning included | {ours.mean():.0f} µs "
        f"(99th percentile {np.percentile(ours, 99):.0f}) | Sionna's OLLA for one link: {theirs:.0f} µs "
        f"| {theirs / ours.mean():.0f}x; target: under 100 µs |"
    )


def main(venv: Path, folder: Path, part: str = "throughput") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    both = plan.IMPAIRED | plan.SWAPPED
    reported = {
        "reports show the bursts": [name for name, each in both.items() if each.reports_see_bursts],
        "reports miss the bursts": [name for name, each in both.items() if not each.reports_see_bursts],
        "all with bursts": list(both),
        "plain": list(plan.PLAIN),
    }
    if part == "speed":
        speed(venv, folder)
    else:
        table(venv, folder, {"throughput": reported, "tuning": {"tuning": list(plan.TUNING)}}[part])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
