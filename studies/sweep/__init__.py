"""A grid over settings, schemes and seeds, with its table and plots."""
