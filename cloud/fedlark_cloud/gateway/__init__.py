"""The networked side of the fleet seam."""
