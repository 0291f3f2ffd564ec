"""The OpenCL backend. The sandboxed server imports this file, so it must import nothing."""
