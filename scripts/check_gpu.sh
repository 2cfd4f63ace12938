#!/usr/bin/env bash
# Every check that needs a real GPU, straight from the checkout: nothing is installed, and TensorFlow is not needed.
#
#     scripts/check_gpu.sh [PYTEST OPTIONS]
#
# It needs a Python (PYTHON, or python3) with pytest, pytest-xdist, and the packages of the extra `gpu`.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD/src:$PWD/src/headrace/_standin${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
export HEADRACE_TEST_GPU=${HEADRACE_TEST_GPU:-card}
export HEADRACE_TEST_RECORDS=${HEADRACE_TEST_RECORDS:-1} HEADRACE_TEST_SEEDS=${HEADRACE_TEST_SEEDS:-0:200}
python=${PYTHON:-python3}

# A fault in a kernel fails all that follows in its process, so the basics go first, and the rest stops early.
"$python" -m pytest -q --tb=short -n 4 tests/cuda --ignore tests/cuda/test_agreement.py "$@"
basics=$?
"$python" -m pytest -q --tb=short -n logical --maxprocesses 12 --maxfail 30 tests/cuda/test_agreement.py "$@"
exit $((basics || $?))
