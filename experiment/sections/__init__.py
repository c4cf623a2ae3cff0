"""The parts of an experiment file other than its jobs, and the kinds of value in them."""
