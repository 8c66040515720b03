"""What the user knows, as functions of standard normal latent variables."""
