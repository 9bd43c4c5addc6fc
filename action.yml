# docs/branches.md says how to use this.
name: maxbatch
description: Fails a pull request that costs batch size, and names the commit that did.

inputs:
  model:
    description: A script, a notebook or a model file, which is compared with the base. Or a matrix.
    required: true
  arguments:
    description: More options, quoted as in a shell. Both the sweep and the bisection get them.
    default: ""
  base:
    description: The branch that the pull request goes into.
    default: ${{ github.base_ref || github.event.repository.default_branch }}
  artifact:
    description: The name under which the report is uploaded. Each use in a run needs its own.
    default: maxbatch

runs:
  using: composite
  steps:
    - uses: astral-sh/setup-uv@v10.0.1
      with:
        enable-cache: false
    # A self-hosted runner keeps ~/.cache by itself.
    - id: cache
      if: runner.environment == 'github-hosted'
      uses: actions/cache/restore@v6
      with:
        path: |
          ~/.cache/maxbatch
          !~/.cache/maxbatch/checkouts
        key: maxbatch-${{ inputs.artifact }}-${{ hashFiles('**/requirements*.txt', '**/*.lock', '**/Pipfile', '**/environment.y*ml', '**/pyproject.toml', '.github/workflows/*', inputs.model) }}
        restore-keys: maxbatch-${{ inputs.artifact }}-
    - name: Sweep
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        ARGUMENTS: ${{ inputs.arguments }}
        BASE: ${{ inputs.base }}
        OUT: ${{ runner.temp }}/${{ inputs.artifact }}
      run: '"$GITHUB_ACTION_PATH/.ci/pull-request"'
    - name: Upload the report
      if: always()
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        # A run's .private has its whole logs, and an artifact is as public as the repository.
        path: |
          ${{ runner.temp }}/${{ inputs.artifact }}
          !**/.private/**
    - if: ${{ !cancelled() && runner.environment == 'github-hosted' && steps.cache.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v6
      with:
        path: |
          ~/.cache/maxbatch
          !~/.cache/maxbatch/checkouts
        key: ${{ steps.cache.outputs.cache-primary-key }}
