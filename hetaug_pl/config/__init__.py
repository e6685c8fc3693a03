"""Config files, presets and parser errors."""
