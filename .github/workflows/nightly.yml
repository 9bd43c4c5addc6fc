# docs/nightly.md says how to set this up.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"  # GitHub drops more runs at minute 0
  workflow_dispatch:
    inputs:
      accept:
        description: To accept what failed the last night first, say why
        type: string

permissions: {}

concurrency:
  group: nightly  # each night needs the last one's history

env:
  MATRIX: ${{ vars.MAXBATCH_MATRIX || 'nightly' }}

jobs:
  # Only `open` and `save` may write. The job that runs nightly builds may not.
  open:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - run: .ci/history open

  measure:
    needs: open
    runs-on: ${{ fromJSON(vars.MAXBATCH_RUNNER || '["self-hosted", "gpu"]') }}
    timeout-minutes: 345
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/checkout@v7
        with:
          ref: maxbatch-history
          path: history
          persist-credentials: false
      - uses: astral-sh/setup-uv@v10.0.1
        with:
          enable-cache: false
      # A self-hosted runner keeps ~/.cache by itself.
      - id: cache
        if: runner.environment == 'github-hosted'
        uses: actions/cache/restore@v6
        with:
          path: ~/.cache/maxbatch
          key: maxbatch-${{ env.MATRIX }}-${{ hashFiles('matrices/**', 'harness/maxbatch/environments/**') }}
      - name: Show the machine
        run: uvx --from . maxbatch doctor
      - name: Accept
        if: inputs.accept != ''
        env:
          WHY: ${{ inputs.accept }}
        run: uvx --from . maxbatch accept history --why "$WHY"
      - name: Sweep
        timeout-minutes: 210
        run: exec uvx --from . maxbatch sweep "$MATRIX" --out results/night --history history --fail-on-regression
      - name: Keep the history
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: history
          path: |
            history/*/results.json
            history/baselines.json
            history/accepted.json
            history/README.md
          retention-days: 1
      - name: Bisect a new regression
        if: failure()
        timeout-minutes: 110
        run: exec uvx --from . maxbatch bisect "$MATRIX" --new results/night --out results/night-bisect
      - name: Write the summary
        if: always()
        run: cat results/night*/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: report
          # A run's .private has its whole logs, and an artifact is as public as the repository.
          path: |
            results/night*
            !**/.private/**
      - name: Drop old nightlies
        if: ${{ !cancelled() }}
        run: uvx --from . maxbatch env prune --days 3 && uv cache prune --ci
      - if: ${{ !cancelled() && runner.environment == 'github-hosted' && steps.cache.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v6
        with:
          path: ~/.cache/maxbatch
          key: ${{ steps.cache.outputs.cache-primary-key }}

  save:
    needs: measure
    if: ${{ !cancelled() && needs.measure.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v7
        with:
          name: history
          path: history
      - run: .ci/history save history
