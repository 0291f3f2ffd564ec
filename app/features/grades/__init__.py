"""Computing grades from results: the rules, extensions, adjustments and final snapshots."""
