"""Judging one submission: build, sandbox, device server, checks and timing."""
