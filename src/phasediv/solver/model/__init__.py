"""From the unknowns to each image's transfer function, and the derivatives along that way."""
