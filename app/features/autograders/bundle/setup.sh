#!/usr/bin/env bash
# The forwarder needs only Python's standard library, which Gradescope's default image has.
set -euo pipefail

if ! python3 -c 'import ssl, sys; sys.exit(sys.version_info < (3, 8))'; then
    echo "This autograder needs Python 3.8 or later. Choose Gradescope's default Ubuntu image." >&2
    exit 1
fi
