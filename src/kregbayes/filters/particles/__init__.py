"""The particle filter on learned models, which several members configure differently."""
