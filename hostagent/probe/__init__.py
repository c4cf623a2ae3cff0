"""What runs inside a user's script, in the user's own Python. It imports nothing of Trainbed, and decides nothing."""
