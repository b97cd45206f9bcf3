"""From a command line to validated settings. Only `hydra_internals` uses Hydra's internals."""
