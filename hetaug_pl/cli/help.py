"""The text of `hetaug --help`."""

COMMAND_SUMMARIES = {
    "fit": "Train with early stopping, and evaluate the best epoch on the test split.",
    "validate": "Evaluate a checkpoint on the validation split.",
    "test": "Evaluate a checkpoint on the test split.",
    "predict": "Write a checkpoint's predictions, and optionally its embeddings.",
    "grid": "Compare augmenters over datasets, backbones and seeds, and write a report.",
    "tune": "Search a model's hyperparameters on the validation split, and write the best as a config.",
    "inspect": "Summarize a graph, and write an HTML page about it.",
    "sample": "Compare graph samplers by their NRMSE.",
}
HELP_TEXT = "\n".join(
    [
        "usage: hetaug COMMAND [options]\n\nData augmentation for heterogeneous graph neural networks.\n",
        *(f"  {name:<10}{summary}" for name, summary in COMMAND_SUMMARIES.items()),
        "\n`hetaug COMMAND --help` lists a command's options, and `hetaug --version` prints the version.",
        "Example: hetaug fit --config demo_hgt_mahga.yaml",
    ]
)
