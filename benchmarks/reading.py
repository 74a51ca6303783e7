"""Reading a CSV file into every node's split rows, beside a bare `pandas.read_csv` of the same file.

Each figure is the best of seven fresh processes, after imports and in shuffled order: on a virtual machine,
the kernel's time for fresh memory can treble any one of them. The long file has 100 interleaved nodes.
A small node is a simulated link of about 200 rows.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedlark_core.config.data import DataConfig
from fedlark_edge.data.datasets import open_dataset
from fedlark_edge.data.simulator import simulate_link

NODES = 100
CHUNK_ROWS = 100_000
REPEATS = 7
SMALL = DataConfig(nodes=2000, rows=200)


def write_table(path: Path, rows: int) -> None:
    generator = np.random.default_rng(0)
    with path.open("wb") as stream:
        for start in range(0, rows, CHUNK_ROWS):
            count = min(CHUNK_ROWS, rows - start)
            chunk = {
                "node": np.char.add("radio", generator.integers(NODES, size=count).astype(str)),
                "t": np.arange(start, start + count),
                "snr_db": generator.normal(10, 8, count).round(2),
                "mcs": generator.integers(29, size=count),
                "bandwidth_mhz": generator.choice([5, 10, 20], count),
                "interference_db": generator.exponential(2, count).round(2),
                "queue_bytes": generator.integers(100_000, size=count),
                "error": generator.integers(2, size=count),
            }
            options = pyarrow.csv.WriteOptions(include_header=not start, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(chunk), stream, options)


def with_fedlark(path: Path) -> int:
    dataset = open_dataset(path, DataConfig(), seed=0)
    splits = [dataset.read(node) for node in dataset.nodes]
    return sum(len(split.train) + len(split.validation) + len(split.test) for split in splits)


def with_pandas(path: Path) -> int:
    return len(pd.read_csv(path))


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(read, path: Path, rows: int) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the growth of peak memory in MB."""
    before = np.array([time.perf_counter(), time.process_time(), peak_mb()])
    assert read(path) == rows
    return tuple([time.perf_counter(), time.process_time(), peak_mb()] - before)


def described(cost) -> str:
    return "{:.2f} s ({:.2f} s of CPU), {:.0f} MB".format(*cost)


def small_nodes(folder: Path) -> str:
    tables = {node: simulate_link(node, SMALL, 0) for node in open_dataset("simulated", SMALL, 0).nodes}
    for node, table in tables.items():
        table.to_csv(folder / f"{node}.csv", index=False)

    def node_ms(work) -> float:
        return 1000 * min(timeit.repeat(work, number=1, repeat=REPEATS)) / SMALL.nodes

    def read_ms(source) -> float:
        return node_ms(lambda: list(map((dataset := open_dataset(source, SMALL, 0)).read, dataset.nodes)))

    bare_ms = node_ms(lambda: [pd.read_csv(path) for path in folder.iterdir()])
    return (
        f"| Read a small node | {read_ms(folder):.2f} ms from a CSV file | pandas.read_csv: {bare_ms:.2f} ms "
        f"| {read_ms(tables):.2f} ms from a DataFrame, {read_ms('simulated'):.2f} ms simulated |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    cases = [(with_pandas, rows), (with_fedlark, rows), (with_fedlark, rows // 10)]
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        paths = {count: Path(folder, f"{count}.csv") for _, count in cases}
        for count, path in paths.items():
            processes.apply(write_table, (path, count))
        runs = [[] for _ in cases]
        for at in np.random.default_rng(0).permutation(REPEATS * len(cases)) % len(cases):
            read, count = cases[at]
            runs[at].append(processes.apply(measure, (read, paths[count], count)))
    bare, large, small = np.min(runs, axis=1)
    slower, grown = large / bare, large / small
    print(
        f"| Read {rows:,} rows | {described(large)} | pandas.read_csv: {described(bare)} "
        f"| {slower[0]:.2f}x its time, {slower[1]:.2f}x its CPU (target: at most 1.5x) |\n"
        f"| Read 10x the rows | {described(large)} | {rows // 10:,} rows: {described(small)} "
        f"| {grown[0]:.1f}x the time, {grown[2]:.1f}x the memory (target: about 10x) |"
    )
    with tempfile.TemporaryDirectory() as folder:
        print(small_nodes(Path(folder)))


if __name__ == "__main__":
    main()
