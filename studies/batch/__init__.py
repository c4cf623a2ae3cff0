"""Runs many labelled experiments, on this machine or on Dask, and resumes where it stopped."""
