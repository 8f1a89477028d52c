"""From files to results: calibration, streamed means and whole observations."""
