"""File formats and arrays in memory as tables: named columns that are read in chunks.

A table knows how columns are stored; `layouts` knows what they mean.
"""
