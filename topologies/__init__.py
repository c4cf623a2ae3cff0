"""Networks as plain data: builders and routes."""
