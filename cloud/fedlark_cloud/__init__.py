"""The cloud: round engine, methods, store, gateway and REST."""
