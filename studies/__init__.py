"""Many runs: sweeps, comparisons, calibration, and simulated schedules on packets."""
