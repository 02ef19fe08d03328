"""A command that is told to stop unwinds as after Ctrl-C, and so leaves no drafts behind."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread


class Stopped(KeyboardInterrupt):
    """By the signal whose number it holds."""


def exit_code(interrupt: KeyboardInterrupt) -> int:
    """As a shell gives it."""
    return 128 + int(interrupt.args[0] if isinstance(interrupt, Stopped) else signal.SIGINT)


@contextmanager
def unwinding_when_stopped() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise Stopped(number)

    names = ("SIGTERM", "SIGHUP") if current_thread() is main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so.
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
