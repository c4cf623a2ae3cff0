"""Where the controller listens, inside the run's private network namespace."""

OPENFLOW_HOST = "127.0.0.1"
OPENFLOW_PORT = 6653
