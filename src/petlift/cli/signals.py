"""An orderly exit on SIGINT and SIGTERM, which a library cannot discard."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_RESEND_DELAY_S = 0.02


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Raise `SystemExit(128 + signal number)` on either signal, so that staged outputs are removed.

    A handler runs wherever the main thread is. Its exception is lost if that is a finaliser, a C callback or a bare
    `except`, as is common while NumPy, SciPy and Numba load. The signal is therefore sent again whenever its exception
    is destroyed inside this context.
    """
    received_numbers: list[int] = []
    is_active = True

    def resend_signal() -> None:
        if is_active:
            _thread.interrupt_main(signal.Signals(received_numbers[0]))

    class SignalExit(SystemExit):
        def __del__(self) -> None:
            if is_active:  # An immediate signal would be handled, and lost, in this finaliser.
                threading.Timer(_RESEND_DELAY_S, resend_signal).start()

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        received_numbers.append(signal_number)
        raise SignalExit(128 + signal_number)

    def report_unraisable(arguments: "sys.UnraisableHookArgs") -> None:
        if arguments.exc_type is not SignalExit:
            previous_hook(arguments)

    # A shell makes a background job ignore SIGINT.
    signal_numbers = [
        number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN
    ]
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    previous_hook, sys.unraisablehook = sys.unraisablehook, report_unraisable
    try:
        yield
    finally:
        is_active, sys.unraisablehook = False, previous_hook
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if received_numbers:  # A library can also convert the exception to another one, such as an ImportError.
            raise SystemExit(128 + received_numbers[0]) from None
