"""Per-round energy planning. Stateless, and free of torch."""
