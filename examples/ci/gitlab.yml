# Save this as .gitlab-ci.yml, or include it from yours, and fill in HARNESS_INSTALL.
# For the nightly run, add a schedule under Build > Pipeline schedules.

.harness:
  stage: test
  image: python:3.12
  variables:
    # A folder or submodule of your repository, or git+https://YOUR-HOST/pytest-model-matrix.git@COMMIT.
    HARNESS_INSTALL: ./path/to/pytest-model-matrix
    # A build to take the place of plain onnxruntime, such as onnxruntime-gpu[cuda,cudnn].
    HARNESS_RUNTIME: ""
    HARNESS_CACHE: $CI_PROJECT_DIR/.harness-cache
    # A runner that is used again cleans its checkout, and would empty the cache.
    GIT_CLEAN_FLAGS: -ffdx -e /.harness-cache/
    # The runner fetches their Git LFS files too, as it does the repository's own.
    GIT_SUBMODULE_STRATEGY: recursive
    ORT_DISABLE_TELEMETRY: "1"
  before_script:
    # For private assets, set the CI variable ASSETS_TOKEN. Only the fetch gets its value.
    - fetch_token=${ASSETS_TOKEN:-}
    - export ASSETS_TOKEN=${fetch_token:+given-to-the-fetch-alone}
    - python -m pip install "$HARNESS_INSTALL"
    # The builds share their files, so removing one damages the other, which is then written again.
    - |
      if [ -n "$HARNESS_RUNTIME" ]; then
        python -m pip uninstall --yes onnxruntime
        python -m pip install "$HARNESS_RUNTIME"
        python -m pip install --force-reinstall --no-deps "$HARNESS_RUNTIME"
      fi

shard:
  extends: .harness
  parallel: 4
  cache:
    # GitLab wants the key before any script runs. The cache is addressed by content, so an old one is safe.
    key:
      prefix: harness-$CI_PIPELINE_SOURCE-$CI_NODE_INDEX
      files: [matrix.yaml]
    paths: [.harness-cache/]
    when: always  # a test that fails gives up its earlier pass
  script:
    - if [ "$CI_PIPELINE_SOURCE" = schedule ]; then SELECT="--with nightly"; fi
    # Only work in progress reuses passes: never the default branch, a protected one, a tag or a night.
    - |
      if [ "$CI_COMMIT_REF_PROTECTED" = false ] && [ "$CI_COMMIT_REF_NAME" != "$CI_DEFAULT_BRANCH" ] &&
        [ -z "$CI_COMMIT_TAG" ] && [ "$CI_PIPELINE_SOURCE" != schedule ]; then REUSE=--reuse; fi
    # If the fetch fails, the run reports each test whose asset is missing.
    - ASSETS_TOKEN=$fetch_token harness fetch --shard "${CI_NODE_INDEX:-1}/$CI_NODE_TOTAL" $SELECT || true
    - >-
      harness run --output-on-failure --shard "${CI_NODE_INDEX:-1}/$CI_NODE_TOTAL"
      --json "shards/${CI_NODE_INDEX:-1}.json" $SELECT $REUSE
  artifacts:
    when: always
    paths: [shards/]

merge:
  extends: .harness
  needs: [shard]
  when: always
  variables:
    HARNESS_RUNTIME: ""
    GIT_LFS_SKIP_SMUDGE: "1"
  cache:
    key: harness-nights
    paths: [nights/]
    when: always
  script:
    # The last green night is the baseline of every run.
    - if [ -f nights/green ]; then BASELINE="--baseline nights/green"; fi
    - >-
      harness merge shards/*.json $BASELINE --json report/report.json --junit report/junit.xml
      --html report/report.html || verdict=$?
    - |
      if [ "$CI_PIPELINE_SOURCE" = schedule ] && [ -f report/report.html ]; then
        mkdir -p nights
        cp report/report.json "nights/$(date -u +%F)-$CI_JOB_ID.json"
        if [ -z "$verdict" ]; then cp report/report.json nights/green; fi
        printf '%s\n' nights/*.json | head -n -365 | xargs -r rm
        harness history nights/*.json --html report/history.html
      fi
    - exit "${verdict:-0}"
  artifacts:
    when: always
    expose_as: Model report
    paths: [report/]
    reports:
      junit: report/junit.xml
