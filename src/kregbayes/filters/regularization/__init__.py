"""Posterior regularization with side knowledge: bounds on the states, and a hint model."""
