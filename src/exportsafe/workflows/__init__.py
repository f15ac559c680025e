"""The jobs that users call: export, verify, diagnose, benchmark and load."""
