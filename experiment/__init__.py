"""One run: from an experiment file to a plan, and from that to a measurement or a prediction."""
