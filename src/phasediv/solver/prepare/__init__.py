"""What is measured of the images before the fit: bad pixels, registration, noise and weights."""
