"""Two small pipelines with leakage checks, to copy from."""
