"""Lightning callbacks of a training run."""

import hetaug_pl.utils.preload  # noqa: F401
