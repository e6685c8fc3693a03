"""Data modules for the published datasets, the synthetic demo graph and edge lists."""
