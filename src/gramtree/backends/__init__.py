"""Where entries are evaluated and kept: on the host, on a GPU or on a Dask cluster."""
