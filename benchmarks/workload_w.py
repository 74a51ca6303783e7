"""Workload W, for the benchmarks that run only fedlark."""

from workloads import W

SETTINGS, node_table = W.settings, W.node_table
