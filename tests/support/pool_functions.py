"""Functions for process pool tests to call."""

import os
import time


def halve_number(number):
    """Return half of `number`. An odd number crashes the process, and zero hangs it."""
    if number % 2:
        os._exit(1)
    time.sleep(0 if number else 600)
    return number // 2
