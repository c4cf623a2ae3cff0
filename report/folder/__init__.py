"""The result folder: its format, what Trainbed wrote in it, and how it is replaced."""
