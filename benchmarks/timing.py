"""Wall-clock timing and Markdown output for the benchmarks. The times are valid only on an otherwise idle machine."""

import os
import statistics
import subprocess
import sys
import time

# A child's peak RSS starts at its parent's, so a small intermediate process launches the command.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
"""


def measure_median_time_s(function, repeat_count=5):
    """Return the median time of calls to `function`. A warm-up call, not timed, compiles kernels and fills caches."""
    function()
    durations_s = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start_time)
    return statistics.median(durations_s)


def measure_process(command, working_directory, **environment):
    """Run `command`, and return its time in seconds and its peak RSS in GB. The RSS unit is correct on Linux only."""
    arguments = [sys.executable, "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    process = subprocess.run(
        arguments, cwd=working_directory, env=os.environ | environment, capture_output=True, text=True
    )
    if process.returncode:
        raise RuntimeError(process.stderr[-3000:])
    return tuple(map(float, process.stdout.split()))


def print_table(header, rows):
    """Print a Markdown table, flushing each row as `rows` yields it."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
