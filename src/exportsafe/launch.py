"""Tells whether this process is the `exportsafe` command, still on its way to its arguments."""

import os
import sys


def is_reading_the_command_line() -> bool:
    if "torch" in sys.modules or not sys.argv:
        return False
    if sys.argv[0] == "-m":  # while `python -m` imports a package; the module's name precedes its arguments
        return sys.orig_argv[-len(sys.argv) :][:1] == ["exportsafe"]
    return os.path.basename(sys.argv[0]) in ("exportsafe", "exportsafe.exe")
