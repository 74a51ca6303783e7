"""Where an agent gets channel state from."""
