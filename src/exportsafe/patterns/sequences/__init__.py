"""Recurrent layers, and batches of sequences that differ in length."""
