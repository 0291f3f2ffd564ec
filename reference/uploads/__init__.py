"""Selecting a submission's files from uploads and archives.

The starter kit ships this package, so it uses only the standard library of Python 3.9.
"""
