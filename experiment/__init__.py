"""The experiment file, running it, and the result folder."""
