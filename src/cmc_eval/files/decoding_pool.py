"""Threads that decode files side by side."""

import os
from concurrent.futures import ThreadPoolExecutor


def decoding_pool(most_threads: int = 16) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, most_threads))
