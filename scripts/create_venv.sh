#!/bin/sh
# Usage: create_venv.sh DIRECTORY, in the repository's root.
# Ensures that DIRECTORY is a virtual environment of the Python in .python-version.
# $PYTHON names the interpreter; otherwise PATH, pyenv and uv are searched.
set -eu
venv=$1
version=$(cat .python-version)

# Runs the interpreter, because a pyenv shim exists even where it fails. TensorFlow has no
# free-threaded build.
is_supported() {
    "$1" -c "
import sys, $2
sys.exit('%d.%d' % sys.version_info[:2] != '$version' or 't' in sys.abiflags)
" >/dev/null 2>&1 </dev/null
}

list_candidates() {
    if [ -n "${PYTHON:-}" ]; then
        echo "$PYTHON"
        return
    fi
    for name in "python$version" python3; do
        echo "$PATH" | tr : '\n' | sed "s|\$|/$name|"
    done
    printf '%s\n' "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$version"*/bin/python
    uv python find --system "$version" || true
}

if is_supported "$venv/bin/python" pip; then
    exit
fi

python=$(list_candidates 2>/dev/null | while IFS= read -r candidate; do
    if is_supported "$candidate" ensurepip; then
        # The base interpreter, since the candidate may be inside the environment being replaced.
        "$candidate" -c 'import sys; print(sys._base_executable)'
        break
    fi
done)

if [ -z "$python" ]; then
    echo "TensorFlow needs Python $version${PYTHON:+, which PYTHON=$PYTHON is not}: run" \
        "'uv python install $version' or 'pyenv install $version', or pass" \
        "PYTHON=/path/to/python$version to make." >&2
    exit 1
fi

if [ -f "$venv/pyvenv.cfg" ]; then
    echo "Replacing $venv, which is not a working Python $version environment"
    "$python" -m venv --clear "$venv"
else
    "$python" -m venv "$venv"
fi
