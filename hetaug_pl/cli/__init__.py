"""The entry point of the `hetaug` command, which reports errors, and imports torch only for a subcommand."""

import atexit
import gc
import os
import signal
import sys
from typing import NoReturn

from hetaug_pl import __version__
from hetaug_pl.cli.help import COMMAND_SUMMARIES, HELP_TEXT
from hetaug_pl.utils.errors import InputError, check_choice, is_out_of_memory
from hetaug_pl.utils.forking import allow_forked_workers
from hetaug_pl.utils.imports import import_exports, pause_garbage_collection
from hetaug_pl.utils.signals import SigtermExit, preserve_handler

INTERRUPT_STATUS, INTERRUPT_MESSAGE = 130, "\nInterrupted."


def main(args: list[str] | None = None) -> None:
    """Run the `hetaug` command.

    Args:
        args: The subcommand and its arguments. By default, `sys.argv[1:]`. In that case the command owns the
            process: it freezes the garbage collector's objects, and may fork its workers.

    Raises:
        SystemExit: With status 2 for invalid input, an I/O error or insufficient memory, 130 after SIGINT,
            and 143 after SIGTERM.
    """
    try:
        _run_command(*(sys.argv[1:] if args is None else args), owns_process=args is None)
    except InputError as error:
        _exit_with_error(2, f"error: {error}", error)
    except OSError as error:
        location = f": {error.filename}" if error.filename else ""
        _exit_with_error(2, f"error: {error.strerror or error}{location}.", error)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _exit_with_error(2, "error: Out of memory. Reduce --data.batch_size or the model size.", error)
    except KeyboardInterrupt as error:
        _exit_with_error(INTERRUPT_STATUS, INTERRUPT_MESSAGE, error)
    except SigtermExit as error:
        _exit_with_error(143, "\nTerminated.", error)


def _run_command(command: str = "--help", *args: str, owns_process: bool) -> None:
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else HELP_TEXT)
        return
    check_choice("command", command, COMMAND_SUMMARIES)
    if owns_process:
        _initialize_process()
    import_exports()  # short class names are resolved among the classes that are defined
    from hetaug_pl.cli.dispatch import run_subcommand

    run_subcommand(command, list(args))


def _initialize_process() -> None:
    """Import the package, and exclude its objects from garbage collections until exit."""
    atexit.register(gc.unfreeze)  # Triton's extension module would report frozen objects as leaks
    with pause_garbage_collection(), preserve_handler(signal.SIGINT):
        # An extension module that receives KeyboardInterrupt during its import may discard it, or abort.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _exit_on_interrupt)
        import_exports()
        gc.freeze()
    allow_forked_workers()


def _exit_on_interrupt(*_: object) -> NoReturn:
    print(INTERRUPT_MESSAGE, file=sys.stderr, flush=True)
    os._exit(INTERRUPT_STATUS)


def _exit_with_error(status: int, message: str, error: BaseException) -> NoReturn:
    print(message, *getattr(error, "__notes__", ()), file=sys.stderr)
    raise SystemExit(status) from None
