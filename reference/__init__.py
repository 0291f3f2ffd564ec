"""Assignment definitions: specs, oracles, starter kits and staff solutions."""
