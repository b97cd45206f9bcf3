"""Learn a Bayesian filter from recordings, with kernel Bayes' rule."""

from kregbayes.datasets.simulated.toy_system import ToySystem
from kregbayes.errors import InputError
from kregbayes.filters.auto import AutoFilter
from kregbayes.filters.base import Filter, load
from kregbayes.filters.baselines.kalman import KalmanFilter
from kregbayes.filters.baselines.nonlinear import ExtendedKalmanFilter, UnscentedKalmanFilter
from kregbayes.filters.baselines.particle import ParticleFilter, RegBayesFilter
from kregbayes.filters.baselines.system import System
from kregbayes.filters.estimates import Estimates
from kregbayes.filters.kernel_bayes import KernelBayesFilter
from kregbayes.filters.members.bootstrap import BootstrapFilter
from kregbayes.filters.members.hmm import HmmFilter
from kregbayes.filters.members.latent import LatentStateFilter
from kregbayes.filters.members.nudging import NudgingFilter
from kregbayes.filters.members.pseudo_measurement import PseudoMeasurementFilter
from kregbayes.filters.regularization.hint_model import HintModel
from kregbayes.filters.stream import Stream
from kregbayes.inference.conditional_embedding import ConditionalEmbedding
from kregbayes.inference.embedding import Embedding, Hints
from kregbayes.inference.kernels import Gaussian, Kernel, Laplace, Matern
from kregbayes.inference.regbayes import regbayes
from kregbayes.inference.rules import KernelBayesRule

__all__ = [
    "AutoFilter",
    "BootstrapFilter",
    "ConditionalEmbedding",
    "Embedding",
    "Estimates",
    "ExtendedKalmanFilter",
    "Filter",
    "Gaussian",
    "HintModel",
    "Hints",
    "HmmFilter",
    "InputError",
    "KalmanFilter",
    "Kernel",
    "KernelBayesFilter",
    "KernelBayesRule",
    "Laplace",
    "LatentStateFilter",
    "Matern",
    "NudgingFilter",
    "ParticleFilter",
    "PseudoMeasurementFilter",
    "RegBayesFilter",
    "Stream",
    "System",
    "ToySystem",
    "UnscentedKalmanFilter",
    "load",
    "regbayes",
]
