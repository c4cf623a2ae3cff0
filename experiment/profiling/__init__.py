"""Measures a model or a script on this machine, for jobs to replay."""
