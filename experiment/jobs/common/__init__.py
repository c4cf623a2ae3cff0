"""What several kinds of job share."""
