"""The names of the outputs that several packages refer to."""

DATA_SUMMARY = "data_summary.csv"
MODEL_DIRECTORY = "model"
REPORT_DIRECTORY = "report"
