"""What travels between the services: messages, tensors and codecs, and the TLS channels that carry them."""
