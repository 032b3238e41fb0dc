#!/bin/sh
# Tests plugins as their authors meet them: as separate distributions, beside the built wheel, in
# an environment of their own. Needs uv.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
uv venv --quiet venv
export VIRTUAL_ENV="$work/venv" PATH="$work/venv/bin:$PATH"
uv build --quiet --wheel --out-dir dist "$root"
uv pip install --quiet dist/*.whl pytest

example=$root/docs/examples/invopt-portfolio
uv pip install --quiet "$example"
pytest -q -p no:cacheprovider "$example"

for kind in model loss reformulation backend learner; do
  invopt new-plugin $kind my-$kind > /dev/null
  uv pip install --quiet ./invopt-my-$kind
  invopt plugins | grep "^my-$kind .* yes"
  invopt check $kind my-$kind
  (cd invopt-my-$kind && $(grep '^invopt fit' README.md) --json > /dev/null)
done
