"""The API client, shared by the `kernelrank` command and the starter kit.

The kit includes these files unchanged, so they import only `reference.uploads` and the standard library of
Python 3.9, the version that macOS provides.
"""
