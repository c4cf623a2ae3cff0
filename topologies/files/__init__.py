"""Networks from users' files: a reader for each format, and the checks and names that all of them share."""
