"""Code shared by the judge and each backend's device server. The server's sandbox can read it."""
