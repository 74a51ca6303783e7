"""The cloud's side of secure aggregation. Its steps are in `fedlark_core.secure.steps`."""
