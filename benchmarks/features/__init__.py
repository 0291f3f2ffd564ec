"""Times every feature through the pages, the API and the command line, in a small course and a large one."""
