"""Federated learning across wireless edge devices."""
