"""The plan: everything a run needs, as plain data."""
