"""What users call: the `Model`, the report and the command line."""
