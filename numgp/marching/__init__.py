"""`solve`: a Gaussian conditioning under the time-stepping scheme, step after step."""
