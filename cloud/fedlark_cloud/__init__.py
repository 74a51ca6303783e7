"""The cloud: runs, rounds, storage, the gateway and REST."""
