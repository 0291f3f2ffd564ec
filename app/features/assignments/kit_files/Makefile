# Needs only Python 3.9 or later. Options go in ARGS: make check ARGS=--json
ifeq ($(OS),Windows_NT)
PYTHON ?= py -3
else
PYTHON ?= python3
endif
CLIENT = $(PYTHON) kernelrank.pyz

.PHONY: help check submit status leaderboard login logout

help:
	@echo "make check        test and time your code; never ranked or graded"
	@echo "make submit       hand it in"
	@echo "make status       your latest result"
	@echo "make leaderboard  the ranking"
	@echo "make login        save your API token; make logout forgets it"

check:
	@$(CLIENT) submit --check $(ARGS)

submit status leaderboard login logout:
	@$(CLIENT) $@ $(ARGS)
