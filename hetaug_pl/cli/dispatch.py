"""Dispatch a subcommand. Importing this module imports torch and the rest of the package."""

from contextlib import nullcontext

from hetaug_pl.cli.arguments import find_untrusted_configs, import_modules, normalize_nulls, resolve_configs
from hetaug_pl.cli.lightning_cli import HetAugCLI
from hetaug_pl.cli.studies import COMMANDS
from hetaug_pl.core.allowlist import restrict_class_paths
from hetaug_pl.utils.library_warnings import suppress_library_warnings


@suppress_library_warnings()
def run_subcommand(command: str, raw_args: list[str]) -> None:
    """Run the subcommand `command` with the command-line arguments `raw_args`."""
    args = resolve_configs(normalize_nulls(import_modules(raw_args)))
    with restrict_class_paths() if find_untrusted_configs(args) else nullcontext():
        if command in COMMANDS:
            COMMANDS[command](args)
        else:
            HetAugCLI(command, args)
