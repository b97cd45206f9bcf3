"""The paper's filter on inducing states, whose step does not depend on the training size."""
