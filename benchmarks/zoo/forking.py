"""Runs each piece of work in a forked child, so that a crash or a hang costs one row."""

import multiprocessing
import multiprocessing.connection
import os
import time


class Child:
    """Runs a generator function, and collects what it yields."""

    def __init__(self, key, work):
        def main():
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            for message in work():
                sender.send(message)

        context = multiprocessing.get_context("fork")
        self.receiver, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=main)
        self.process.start()
        sender.close()
        self.key, self.messages, self.started = key, [], time.monotonic()
        self.timed_out, self.exit_code = False, 0

    def has_ended(self, timeout):
        try:
            while self.receiver.poll():
                self.messages.append(self.receiver.recv())
        except EOFError:
            self.process.join()
            self.exit_code = self.process.exitcode
            return True
        self.timed_out = time.monotonic() - self.started > timeout
        return self.timed_out

    def stop(self):
        self.process.kill()
        self.process.join()
        self.receiver.close()


def run_in_children(waiting, timeout, jobs=1):
    """Yields each child as it ends. `waiting` is a deque of (key, work), which may grow meanwhile."""
    running = []
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(Child(*waiting.popleft()))
            multiprocessing.connection.wait([child.receiver for child in running], 1)
            for child in [child for child in running if child.has_ended(timeout)]:
                running.remove(child)
                child.stop()
                yield child
    finally:
        for child in running:
            child.stop()
