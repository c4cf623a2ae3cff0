"""Jobs of kind `pipeline`."""
