# Copy to .github/workflows/gate.yml. The summary appears on the job's page.
name: gradient gate

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit that GitHub makes, and its parents
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          # A repository variable: the git URL that you install gradmark from.
          GRADMARK: ${{ vars.GRADMARK_GIT_URL }}
        run: pip install --editable . "gradmark[jax] @ git+$GRADMARK"
      - name: Gate
        # HEAD^1 is what the pull request was merged into. The event's base.sha can be older.
        run: >-
          bench gate --base HEAD^1 --problem benchmarks/problems.py --backend jax-reverse
          --budget 600 --out gate/run.jsonl --junit gate/junit.xml --markdown gate/summary.md
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate/
