"""Tables in files: CSV, Excel, Parquet, Stata, SPSS and SAS."""
