"""The paper's equations on all training rows."""
