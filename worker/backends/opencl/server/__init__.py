"""The device server: a sandboxed process that executes a host program's OpenCL calls."""
