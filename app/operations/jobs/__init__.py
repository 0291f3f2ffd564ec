"""Jobs: changes to a whole course, made in short transactions so that they do not block uploads."""
