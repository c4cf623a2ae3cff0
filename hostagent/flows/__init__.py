"""The ranks of a background job, which send each flow on a connection of its own."""
