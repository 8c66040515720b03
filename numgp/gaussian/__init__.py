"""Conditioning, likelihood, training and sampling of Gaussian models. Nothing here knows a differential equation."""
