"""A module for each kind of job. `base` has their interface, and `kinds` lists them."""
