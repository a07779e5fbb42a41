# Runs a matrix in shards, and merges their reports into one verdict.
# Copy this file unchanged into .github/workflows/, and call it from a workflow of your own.
name: Model matrix

on:
  workflow_call:
    inputs:
      install:
        description: What to give `pip install`, split at spaces. It must bring pytest-model-matrix.
        type: string
        required: true
      runtime:
        description: A build to take the place of plain onnxruntime, such as `onnxruntime-gpu[cuda,cudnn]`. Split at spaces.
        type: string
        default: ""
      submodules:
        description: "`recursive`, `true` or `false`."
        type: string
        default: recursive
      lfs:
        description: Whether the shards fetch Git LFS files.
        type: boolean
        default: true
      file:
        description: The matrix file.
        type: string
        default: matrix.yaml
      shards:
        description: How many machines share the tests.
        type: number
        default: 4
      select:
        description: Selection flags of `harness run`, split at spaces, such as `--with nightly`.
        type: string
        default: ""
      reuse:
        description: Whether a pull request reuses the passes of its base branch, where a test's inputs are the same.
        type: boolean
        default: true
      durations:
        description: A committed report or mapping of seconds that balances the shards.
        type: string
        default: ""
      name:
        description: Keeps the artifacts, caches and baseline of this call apart from those of others.
        type: string
        default: matrix
      runs-on:
        description: The label of a Linux runner.
        type: string
        default: ubuntu-latest
      python-version:
        type: string
        default: "3.12"
    secrets:
      assets-token:
        description: For private assets. The matrix reads it as ${env.ASSETS_TOKEN}; only the fetch gets it.
        required: false
      checkout-token:
        description: For submodules in other private repositories. It must be able to read this one too.
        required: false

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  ORT_DISABLE_TELEMETRY: "1"
  INSTALL: ${{ inputs.install }}
  SHARDS: ${{ inputs.shards }}

jobs:
  plan:
    runs-on: ${{ inputs.runs-on }}
    outputs:
      shards: ${{ steps.list.outputs.shards }}
    steps:
      - id: list
        run: echo "shards=[$(seq -s , 1 "$SHARDS")]" >> "$GITHUB_OUTPUT"

  shard:
    needs: plan
    runs-on: ${{ inputs.runs-on }}
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    env:
      SHARD: ${{ matrix.shard }}
      FILE: ${{ inputs.file }}
      SELECT: ${{ inputs.select }}
      DURATIONS: ${{ inputs.durations }}
      REUSE: ${{ inputs.reuse && github.event_name == 'pull_request' && 'yes' || '' }}
      # Tests never see the token. Guards and ${env.ASSETS_TOKEN} still find it set.
      ASSETS_TOKEN: ${{ secrets.assets-token && 'given-to-the-fetch-alone' || '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          submodules: ${{ inputs.submodules }}
          lfs: ${{ inputs.lfs }}
          token: ${{ secrets.checkout-token || github.token }}
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ inputs.python-version }}
      - name: Install
        run: |
          read -r -a packages <<< "$INSTALL"
          python -m pip install "${packages[@]}"
      - name: Put the runtime in place of plain onnxruntime
        if: ${{ inputs.runtime != '' }}
        # The builds share their files, so removing one damages the other, which is then written again.
        run: |
          read -r -a runtime <<< "$RUNTIME"
          python -m pip uninstall --yes onnxruntime
          python -m pip install "${runtime[@]}"
          python -m pip install --force-reinstall --no-deps "${runtime[@]}"
        env:
          RUNTIME: ${{ inputs.runtime }}
      - name: Name this shard's assets
        id: assets
        run: |
          read -r -a select <<< "$SELECT"
          key=$(harness fetch "$FILE" --key --shard "$SHARD/$SHARDS" \
            ${DURATIONS:+--durations "$DURATIONS"} "${select[@]}")
          echo "key=$key" >> "$GITHUB_OUTPUT"
      - uses: actions/cache@v5
        with:
          path: ${{ runner.temp }}/harness-cache
          key: ${{ inputs.name }}-assets-${{ runner.os }}-${{ runner.arch }}-${{ matrix.shard }}-${{ steps.assets.outputs.key }}
      - name: Forget the passes that were saved with the assets, as some may have failed since
        run: |
          passes=$RUNNER_TEMP/harness-cache/passes
          if [ -d "$passes" ]; then chmod -R u+w "$passes" && rm -r "$passes"; fi
      - name: Restore the base branch's latest passes
        if: ${{ env.REUSE }}
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/harness-cache/passes
          key: ${{ inputs.name }}-passes-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ inputs.name }}-passes-${{ matrix.shard }}-
      - name: Fetch
        # The run then reports each test whose asset is missing.
        continue-on-error: true
        run: |
          read -r -a select <<< "$SELECT"
          harness fetch "$FILE" --shard "$SHARD/$SHARDS" ${DURATIONS:+--durations "$DURATIONS"} "${select[@]}"
        env:
          HARNESS_CACHE: ${{ runner.temp }}/harness-cache
          ASSETS_TOKEN: ${{ secrets.assets-token }}
      - name: Run
        run: |
          read -r -a select <<< "$SELECT"
          harness run "$FILE" --output-on-failure ${REUSE:+--reuse} --json "$RUNNER_TEMP/shard-$SHARD.json" \
            --shard "$SHARD/$SHARDS" ${DURATIONS:+--durations "$DURATIONS"} "${select[@]}"
        env:
          HARNESS_CACHE: ${{ runner.temp }}/harness-cache
      - name: Keep the passes for pull requests
        if: ${{ !cancelled() && inputs.reuse && github.event_name == 'push' }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/harness-cache/passes
          key: ${{ inputs.name }}-passes-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: ${{ inputs.name }}-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shard-${{ matrix.shard }}.json
          overwrite: true

  merge:
    needs: shard
    # GitHub counts a skipped job as a pass, so the one that gives the verdict always runs.
    if: ${{ always() }}
    runs-on: ${{ inputs.runs-on }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ inputs.python-version }}
      - name: Install
        run: |
          read -r -a packages <<< "$INSTALL"
          python -m pip install "${packages[@]}"
      - uses: actions/download-artifact@v7
        with:
          pattern: ${{ inputs.name }}-shard-*
          path: ${{ runner.temp }}/shards
          merge-multiple: true
      - name: Restore the default branch's last green report
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/report/report.json
          key: ${{ inputs.name }}-baseline-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ inputs.name }}-baseline-
      - name: Merge
        working-directory: ${{ runner.temp }}
        run: |
          baseline=()
          if [ -f report/report.json ]; then baseline=(--baseline report/report.json); fi
          harness merge shards/*.json "${baseline[@]}" --json report/report.json \
            --junit report/junit.xml --html report/report.html --markdown "$GITHUB_STEP_SUMMARY"
      - name: Restore the earlier nights
        if: ${{ !cancelled() && github.event_name == 'schedule' }}
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/nights
          key: ${{ inputs.name }}-nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ inputs.name }}-nights-
      - name: History
        id: history
        if: ${{ !cancelled() && github.event_name == 'schedule' }}
        working-directory: ${{ runner.temp }}
        run: |
          # Without its page the merge did not finish, and report.json is still the baseline.
          test -f report/report.html
          mkdir -p nights
          cp report/report.json "nights/$(date -u +%F)-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT.json"
          printf '%s\n' nights/*.json | head -n -365 | xargs -r rm
          harness history nights/*.json --html report/history.html
      - name: Keep the nights, red ones too
        if: ${{ !cancelled() && steps.history.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/nights
          key: ${{ inputs.name }}-nights-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: ${{ inputs.name }}-report
          path: ${{ runner.temp }}/report
          overwrite: true
      - name: Fail if a shard's job did
        if: ${{ needs.shard.result != 'success' }}
        run: exit 1
      - name: Keep this report as the next baseline
        if: ${{ github.ref_name == github.event.repository.default_branch }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/report/report.json
          key: ${{ inputs.name }}-baseline-${{ github.run_id }}-${{ github.run_attempt }}
