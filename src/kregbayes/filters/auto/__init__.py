"""`AutoFilter`: cross-validate the members, select among them, and stack them."""

from kregbayes.filters.auto.filter import AutoFilter

__all__ = ["AutoFilter"]
