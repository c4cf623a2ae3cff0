"""Gsched, its two ablations, and the ideal that it is measured against."""
