"""The components of a kernel Bayes filter whose belief is a weighting of fixed inducing states."""
