"""What both ends of a gRPC link share: credentials, channels and the wire form of messages."""
