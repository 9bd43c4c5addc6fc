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
  # From another repository. Each job checks that one out, and this one under .maxbatch.
  workflow_call:
    inputs:
      matrix:
        description: A file of the calling repository, or a shipped matrix
        type: string
        required: true
      runner:
        description: The measuring job's runs-on, as JSON
        type: string
      accept:
        description: To accept what failed the last night first, say why
        type: string

permissions: {}

concurrency:
  group: maxbatch-nightly  # each night needs the last one's history

env:
  MATRIX: ${{ inputs.matrix || vars.MAXBATCH_MATRIX || 'nightly' }}

jobs:
  # Only `open` and `save` may write. The job that runs nightly builds may not.
  open:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      # By way of JSON, since actionlint does not know these two fields of `job`.
      - uses: actions/checkout@v7
        with:
          repository: ${{ fromJSON(toJSON(job)).workflow_repository }}
          ref: ${{ fromJSON(toJSON(job)).workflow_sha }}
          path: .maxbatch
          persist-credentials: false
      - run: .maxbatch/.ci/history open

  measure:
    needs: open
    runs-on: ${{ fromJSON(inputs.runner || vars.MAXBATCH_RUNNER || '["self-hosted", "gpu"]') }}
    timeout-minutes: 345
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0  # a matrix may have refs
          persist-credentials: false
      - uses: actions/checkout@v7
        with:
          ref: maxbatch-history
          path: history
          persist-credentials: false
      - uses: actions/checkout@v7
        with:
          repository: ${{ fromJSON(toJSON(job)).workflow_repository }}
          ref: ${{ fromJSON(toJSON(job)).workflow_sha }}
          path: .maxbatch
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
          key: maxbatch-${{ env.MATRIX }}-${{ hashFiles(env.MATRIX, '**/requirements*.txt', '**/*.lock', '.maxbatch/matrices/**', '.maxbatch/harness/maxbatch/environments/**') }}
      - name: Show the machine
        run: uvx --from ./.maxbatch maxbatch doctor
      - name: Accept
        if: inputs.accept != ''
        env:
          WHY: ${{ inputs.accept }}
        run: uvx --from ./.maxbatch maxbatch accept history --why "$WHY"
      - name: Sweep
        timeout-minutes: 210
        run: exec uvx --from ./.maxbatch maxbatch sweep "$MATRIX" --out results/night --history history --fail-on-regression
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
        run: exec uvx --from ./.maxbatch maxbatch bisect "$MATRIX" --new results/night --out results/night-bisect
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
        run: uvx --from ./.maxbatch maxbatch env prune --days 3 && uv cache prune --ci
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
      - uses: actions/checkout@v7
        with:
          repository: ${{ fromJSON(toJSON(job)).workflow_repository }}
          ref: ${{ fromJSON(toJSON(job)).workflow_sha }}
          path: .maxbatch
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: history
          path: history
      - run: .maxbatch/.ci/history save history
