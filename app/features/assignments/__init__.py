"""The assignments that are open: their rules, deadline and ranking device."""
