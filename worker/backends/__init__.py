"""One package for each GPU programming API. The sandboxed server imports this file, so it must stay empty."""
