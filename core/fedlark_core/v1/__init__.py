"""Stubs generated from proto/ by scripts/generate_stubs.py."""
