"""Reading a submission's files, and comparing them with another's."""
