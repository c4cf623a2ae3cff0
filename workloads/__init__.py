"""Jobs as plain data: per-rank programs."""
