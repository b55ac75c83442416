"""The two scripts that Gradescope runs, both as root."""

SETUP = r"""#!/usr/bin/env bash
# Gradescope runs this once, to build the image. It installs only into ../environment.
set -euo pipefail
umask 022
source="$(cd "$(dirname "$0")" && pwd)"
environment="$(dirname "$source")/environment"
source "$source/autograder.env"

if ! python3 -m pip --version >/dev/null 2>&1; then
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install -y python3-pip
fi

# The image's own Python may be too old. uv then fetches one. A Python in root's home is passed
# over, because notebooks run as another user.
python3 -m pip install --quiet --no-cache-dir --upgrade --target "$environment/uv" 'uv>=0.8,<1'
export UV_PYTHON_INSTALL_DIR="$environment/python" UV_NO_CACHE=1
uv="$environment/uv/bin/uv"
python="$environment/venv/bin/python"
PATH=/usr/local/bin:/usr/bin:/bin \
    "$uv" venv --clear --no-project --python "$PYTHON_VERSION" "$environment/venv"

# warplab itself comes from the wheel beside this script.
install() {
    (cd "$source" && "$uv" pip install --python "$python" --compile-bytecode --torch-backend cpu \
        --requirements requirements.txt "$@")
}
install --constraints constraints.txt || {
    echo "The versions in constraints.txt could not be installed, so others take their place." \
        "Another compiler can give slightly different predicted times." >&2
    install
}

if [ -f "$source/nvcc.txt" ]; then
    "$uv" pip install --python "$python" --no-deps --requirements "$source/nvcc.txt" \
        --target "$environment/venv/share/warplab/nvcc"
    if ! command -v g++ >/dev/null; then
        apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get install -y g++
    fi
fi

export WARPLAB_CACHE="$environment/cache" HF_HOME="$environment/models"
"$python" -P -m warplab.classroom.gradescope prepare "$(dirname "$source")"
chmod -R a+rX,go-w "$environment"
"""

RUN = r"""#!/usr/bin/env bash
# Gradescope runs a copy of this, from /autograder, for each submission.
set -euo pipefail
root="$(cd "$(dirname "$0")" && pwd)"
[ -d "$root/source" ] || root="$(dirname "$root")"
root="${AUTOGRADER_ROOT:-$root}"
if [ ! -f "$root/source/autograder.env" ] || [ ! -d "$root/submission" ]; then
    echo "$root should hold source/, with the zip's files, and submission/." >&2
    exit 2
fi
source "$root/source/autograder.env"

# The notebook runs as another user, to whom the seed and the results are closed.
mkdir -p "$root/results"
chmod go-w "$root"
chmod 700 "$root/source" "$root/results" "$root/submission"
[ ! -f "$root/submission_metadata.json" ] || chmod 600 "$root/submission_metadata.json"

# This stands if the grader is killed.
cp "$root/source/unfinished.json" "$root/results/results.json"

python="$root/environment/venv/bin/python"
if [ -x "$python" ]; then
    export WARPLAB_CACHE="$root/environment/cache" HF_HOME="$root/environment/models"
else
    python="${WARPLAB_PYTHON:-python3}"
    echo "setup.sh has not run here, so this uses the warplab that $python has."
fi
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 HF_HUB_OFFLINE=1
exec timeout "$((60 * MINUTES - 15))" \
    "$python" -P -m warplab.classroom.gradescope grade "$root" --minutes "$MINUTES"
"""
