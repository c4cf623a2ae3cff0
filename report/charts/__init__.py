"""Charts as plain data, their Vega-Lite specifications, and the files that are drawn from those."""
