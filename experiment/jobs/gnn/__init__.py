"""Jobs of kind `gnn`: their keys, the hosts that they are placed on, and their results."""
