"""The endings by which a file's format is known."""

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
TABLES = (".csv", ".tsv", ".txt", *PARQUET, *WORKBOOKS, *COMPRESSED)
ARRAYS = ".npz"
