"""Runs untrusted programs. docs/sandbox.md says what this prevents and what it does not.

Three kinds of process are sandboxed: the compiler, the host program and the device server. Each runs as the
judge's user, in its own process group, under a `Policy` with three parts: the files that it may open
(Landlock, or else bubblewrap), the system calls that it may make (seccomp), and the resources that it may
use (resource limits, and polling by the judge). Only the judge and its launcher, which starts each of these
processes, are trusted.
"""
