"""Turns the content of a page into one HTML file, with its templates, style and scripts."""
