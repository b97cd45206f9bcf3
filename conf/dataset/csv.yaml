# Your own text, Parquet or Excel files; docs/your-data.md describes them.
_target_: kregbayes.datasets.tables.Tables
train: null # a file, a directory, a glob or a list; files with different columns are joined by time
test: null # null: the last fifth of the training rows is held out
states: null # column names, instead of state_*
observations: null # instead of obs_*
controls: null # instead of ctrl_*
sequence: null # a column's name, if it is not "sequence"
time: null
image: null
periods: null # angles, such as {state_heading: 360}
bounds: null # such as {state_soc: [0, 1]}, with null for an open side
decimal: null # point or comma, if the file is ambiguous
time_format: null # such as %d/%m/%Y, if the file is ambiguous
time_zone: null # of dates without one, such as Europe/Berlin
quaternions: null # such as [[qw,qx,qy,qz]]; null finds the evident ones, and [] none
missing_values: null # numbers that mean missing, such as [-200]
detect_missing: null # false keeps a repeated value that is far from all others
white_level: null # of floating-point images: 1, 255 or 65535, by default as the pixels suggest
