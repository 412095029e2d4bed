"""Short analysis scripts to run and to copy from."""
