"""Base classes, the checkpoint format and its migrations, and the class allowlist."""
