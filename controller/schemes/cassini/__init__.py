"""CASSINI, which staggers jobs so that their transfers interleave."""
