"""Crux, which gives paths and priorities by GPU intensity."""
