"""Running models, for verification, calibration and timing."""
