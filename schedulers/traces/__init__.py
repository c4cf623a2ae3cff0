"""Readers of job traces and throughput tables."""
