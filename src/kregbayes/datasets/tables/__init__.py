"""The user's files as a data source.

`source` expands the paths and splits the data. `reader` groups the files into recordings: a class
in `formats` reads a file's cells, `roles` assigns its columns, `parsing` converts them to numbers,
and `joining` aligns one recording's files by time. `concatenation` combines the recordings.
"""

from kregbayes.datasets.tables.source import Tables

__all__ = ["Tables"]
