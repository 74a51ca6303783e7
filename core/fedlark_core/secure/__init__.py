"""Secure aggregation (Bonawitz et al., CCS 2017; Bell et al., CCS 2020): what its two sides share."""
