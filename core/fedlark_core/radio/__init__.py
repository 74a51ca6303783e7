"""The channel, mobility and energy model."""
