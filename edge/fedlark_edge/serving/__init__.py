"""Using a trained model: predictions, export and local serving."""
