"""Sorting, searching, counting and scans."""
