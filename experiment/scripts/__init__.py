"""Users' own scripts: their entries of `jobs`, their programs, and their profiles."""
