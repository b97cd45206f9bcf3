"""Kernels, embeddings and the Bayes rules: arrays in, arrays out."""
