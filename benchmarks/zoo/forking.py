"""Runs each piece of work in a forked child, so that a crash or a hang costs one row."""

import multiprocessing
import multiprocessing.connection
import os
import time
from dataclasses import dataclass, field


@dataclass
class Outcome:
    """What `work(key)` yielded, and how it ended."""

    key: object
    messages: list = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)
    timed_out: bool = False
    exit_code: int = 0


class Child:
    """Runs a generator function on one key after another."""

    def __init__(self, work):
        def main():
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            while True:
                for message in work(far_end.recv()):
                    far_end.send(message)
                far_end.send(None)

        context = multiprocessing.get_context("fork")
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=main)
        self.process.start()
        far_end.close()
        self.outcome, self.served = None, 0

    def give(self, key):
        self.outcome, self.served = Outcome(key), self.served + 1
        self.connection.send(key)

    def has_ended(self, timeout):
        try:
            while self.connection.poll():
                if (message := self.connection.recv()) is None:
                    return True
                self.outcome.messages.append(message)
        except (EOFError, ConnectionError):
            self.process.join()
            self.outcome.exit_code = self.process.exitcode or 1
            return True
        self.outcome.timed_out = time.monotonic() - self.outcome.started > timeout
        return self.outcome.timed_out

    def stop(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def run_in_children(work, waiting, timeout, jobs=1, keys_per_child=1):
    """Yields each outcome as it comes. `waiting` is a deque of keys, which may grow meanwhile.

    A child that serves several keys keeps its caches warm, which more than halves the time of a small model.
    """
    running, idle = [], []
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(idle.pop() if idle else Child(work))
                running[-1].give(waiting.popleft())
            multiprocessing.connection.wait([child.connection for child in running], 1)
            for child in [child for child in running if child.has_ended(timeout)]:
                running.remove(child)
                if child.outcome.timed_out or child.outcome.exit_code or child.served >= keys_per_child:
                    child.stop()
                else:
                    idle.append(child)
                yield child.outcome
    finally:
        for child in (*running, *idle):
            child.stop()
