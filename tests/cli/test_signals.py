"""A signal ends the command even if a library discards or converts its exception."""

import signal
import time
from contextlib import suppress

import pytest

from petlift.cli.signals import exit_on_signals

TIMEOUT_S = 10


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM])
def signal_number(request):
    # A background job inherits SIG_IGN.
    previous_handler = signal.signal(request.param, signal.default_int_handler)
    yield request.param
    signal.signal(request.param, previous_handler)


def raise_in_bare_except(signal_number):
    with suppress(BaseException):
        signal.raise_signal(signal_number)


def raise_in_finalizer(signal_number):
    class Resource:
        def __del__(self):
            signal.raise_signal(signal_number)

    Resource()


def raise_as_import_error(signal_number):
    try:
        signal.raise_signal(signal_number)
    except BaseException as error:
        raise ImportError from error


def raise_in_optional_import(signal_number):
    with suppress(ImportError):
        raise_as_import_error(signal_number)


@pytest.mark.parametrize(
    "send_signal",
    [signal.raise_signal, raise_in_bare_except, raise_in_finalizer, raise_as_import_error, raise_in_optional_import],
)
def test_exit_on_signals_stops_the_work_and_completes_the_cleanup(signal_number, send_signal, capsys):
    events = []

    def run_command():
        try:
            send_signal(signal_number)
            deadline = time.monotonic() + TIMEOUT_S
            while time.monotonic() < deadline:
                time.sleep(0.005)
            events.append("work finished")
        finally:
            time.sleep(0.06)
            events.append("cleanup finished")

    with pytest.raises(SystemExit) as exit_info, exit_on_signals():
        run_command()
    assert (exit_info.value.code, events, capsys.readouterr().err) == (128 + signal_number, ["cleanup finished"], "")


def test_exit_on_signals_restores_the_handler_and_keeps_an_ignored_sigint(signal_number):
    with exit_on_signals():
        assert signal.getsignal(signal_number) is not signal.default_int_handler
    assert signal.getsignal(signal_number) is signal.default_int_handler
    signal.signal(signal_number, signal.SIG_IGN)
    with exit_on_signals():
        assert signal.getsignal(signal_number) == signal.SIG_IGN
