"""The REST API, its metrics and events, and the dashboard."""
