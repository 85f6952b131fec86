"""Tables in files: CSV, Excel and Parquet."""
