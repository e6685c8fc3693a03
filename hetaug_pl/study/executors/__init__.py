"""Executors that run jobs in local processes or on a Ray cluster."""
