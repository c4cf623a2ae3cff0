"""Host agents and the ranks that they look after."""
