"""Local training of many nodes at once; `trainer.train` is the way in."""
