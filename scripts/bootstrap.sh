#!/bin/sh
# Usage: bootstrap.sh PYTHON DIRECTORY
# Installs uv into DIRECTORY. A fresh Debian or Ubuntu may lack Python or its venv module.
set -eu
python=$1 directory=$2

if ! "$python" -c 'import ensurepip, venv' 2>/dev/null; then
    if ! command -v apt-get >/dev/null; then
        echo "Install Python 3 with its venv module, then run make again." >&2
        exit 2
    fi
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    $sudo apt-get update
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates python3 python3-venv
fi
"$python" -m venv "$directory"
"$directory/bin/pip" install --quiet 'uv>=0.9,<1'
