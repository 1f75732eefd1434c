"""Where jobs run (here, in child processes or on a Dask cluster), and tracking them in MLflow."""
