import os

from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

# Tests already run one to a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
threadpool_limits(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
