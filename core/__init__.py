"""Units, errors, reading users' files, step events and the scheme interface."""
