"""Readers that turn files, DataFrames and the simulator into each node's rows."""
