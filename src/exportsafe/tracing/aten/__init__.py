"""ATen operators: who takes a call, and what holds for all of them, such as views, writes and promotion.

A rewrite of one operator is a pattern, and belongs in `patterns`.
"""
