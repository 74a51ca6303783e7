"""What the services share: config, messages, models, the trainer and the radio model."""
