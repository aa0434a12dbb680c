#!/bin/sh
# Installs packages into a virtual environment, which it makes if need be. It is run from the checkout:
#
#     tools/install.sh FOLDER VERSIONS ARGUMENT...
#
# VERSIONS are the Pythons that will do, best first, such as "3.14 3.15". The arguments go to `uv pip install`.
set -eu
folder=$1 versions=$2 best=${2%% *}
shift 2
uv=.venv-uv/bin/uv

stop() { echo "$1" >&2; exit 1; }
version_of() { "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null; }
will_do() { case " $versions " in *" $(version_of "$1") "*) ;; *) false ;; esac; }

install_uv() {
    # Asked from outside the checkout, where pyenv does not insist on the version in .python-version.
    python=${PYTHON:-$(cd / && python3 -c 'import sys; print(sys.executable)' 2>/dev/null)} ||
        stop "Install Python $best, then try again: this machine has no python3."
    "$python" -m venv --clear .venv-uv >/dev/null 2>&1 ||
        stop "Install Python's venv module (python3-venv on Debian and Ubuntu), then try again."
    .venv-uv/bin/pip install --quiet --only-binary :all: --constraint constraints.txt uv >.venv-uv/log 2>&1 ||
        stop "Check that pip can reach its index, then try again: it could not install uv (see .venv-uv/log)."
}

# A Python that the machine has comes before one that must be downloaded.
find_python() {
    for version in $versions; do
        $uv python find --system --no-project "$version" 2>/dev/null && return
    done
    $uv python install --quiet --no-bin "$best" 2>/dev/null && $uv python find --system --no-project "$best"
}

make_environment() {
    python=${PYTHON:-$(find_python)} ||
        stop "Install Python $best, then try again: this machine has none, and it could not be downloaded."
    if [ -e "$folder" ]; then  # It may hold packages that the user added.
        mv "$folder" "$folder-old-$$"
        echo "$folder needs Python $best, so the old one was moved to $folder-old-$$. You can delete it."
    fi
    $uv venv --quiet --no-project --python "$python" "$folder"
}

[ -z "${PYTHON:-}" ] || will_do "$PYTHON" || stop "Set PYTHON to Python $best, or leave it unset: $PYTHON will not do."
[ -x $uv ] || install_uv
will_do "$folder/bin/python" || make_environment

echo "Installing into $folder, with Python $(version_of "$folder/bin/python")"
# Wheels only, so nothing is built. Bytecode is compiled now, because a sandboxed program cannot store any.
export UV_COMPILE_BYTECODE="${UV_COMPILE_BYTECODE:-1}"
$uv pip install --quiet --python "$folder/bin/python" --only-binary :all: "$@" 2>"$folder/log" && exit
if grep -q "No solution found" "$folder/log" && tr -s ' \n' ' ' <"$folder/log" | grep -Eq "platform tag|usable wheels"; then
    stop "Install Ubuntu 22.04, RHEL 9, macOS 14 on Arm, or newer: a library has no build for this system (see $folder/log)."
fi
stop "$(cat "$folder/log")"
