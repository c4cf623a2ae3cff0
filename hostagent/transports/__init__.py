"""The ways in which a rank moves data, gloo and plain TCP, and the known values that they carry."""
