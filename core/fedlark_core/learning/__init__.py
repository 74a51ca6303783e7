"""Models, objectives, the encoding of rows, the trainer, and export."""
