"""Settings, errors, connections and small utilities. It imports no other layer."""
