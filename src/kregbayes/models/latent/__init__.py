"""A kernel state-space model with latent states, fitted on its free-run error."""
