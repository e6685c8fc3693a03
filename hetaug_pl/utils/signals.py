"""Signal handlers, and the propagation of SIGINT and SIGTERM through Lightning."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn


class SigtermExit(SystemExit):
    """The process received SIGTERM, for example from a job scheduler."""


@contextmanager
def propagate_exit_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` or `SigtermExit` if a signal stops a `Trainer` inside the block.

    On SIGINT, Lightning exits with status 1 and ignores further interrupts. On SIGTERM, it exits with 0.
    """
    from lightning.pytorch.utilities.exceptions import SIGTERMException

    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise_sigterm_exit()
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None


@contextmanager
def override_default_handler(signal_number: int, handler: Callable[..., None]) -> Iterator[None]:
    """Install `handler` inside the block, unless the signal has a handler or this is not the main thread."""
    is_default = signal.getsignal(signal_number) is signal.SIG_DFL
    if not is_default or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, signal.SIG_DFL)


@contextmanager
def preserve_handler(signal_number: int) -> Iterator[None]:
    """Restore the handler of `signal_number` if code in the block replaces it."""
    handler = signal.getsignal(signal_number)
    try:
        yield
    finally:
        if signal.getsignal(signal_number) is not handler:
            signal.signal(signal_number, handler)


def raise_sigterm_exit(*_: object) -> NoReturn:
    """Raise `SigtermExit`. As the SIGTERM handler, this lets `finally` blocks run."""
    raise SigtermExit(128 + signal.SIGTERM) from None
