"""Where runs are kept: SQLite or Redis behind one seam."""
