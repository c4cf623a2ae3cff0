"""Real models: their tensors and operations as plain data, and the same in torch for profiling."""
