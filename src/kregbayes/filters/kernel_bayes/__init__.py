"""The paper's filter: KBR, pKBR and kRegBayes."""

from kregbayes.filters.kernel_bayes.filter import KernelBayesFilter

__all__ = ["KernelBayesFilter"]
