# Save this as .gitlab-ci.yml, or include it from yours, and fill in HARNESS_INSTALL.
# For the nightly run, add a schedule under Build > Pipeline schedules.

.harness:
  stage: test
  image: python:3.12
  variables:
    # A folder in your repository, or git+https://YOUR-HOST/pytest-model-matrix.git@COMMIT.
    HARNESS_INSTALL: ./path/to/pytest-model-matrix
    HARNESS_CACHE: $CI_PROJECT_DIR/.harness-cache
    ORT_DISABLE_TELEMETRY: "1"
  before_script:
    # For private assets, set the CI variable ASSETS_TOKEN. Only the fetch gets its value.
    - fetch_token=${ASSETS_TOKEN:-}
    - export ASSETS_TOKEN=${fetch_token:+given-to-the-fetch-alone}
    - python -m pip install "$HARNESS_INSTALL"

shard:
  extends: .harness
  parallel: 4
  cache:
    # GitLab wants the key before any script runs. The cache is addressed by content, so an old one is safe.
    key:
      prefix: harness-$CI_PIPELINE_SOURCE-$CI_NODE_INDEX
      files: [matrix.yaml]
    paths: [.harness-cache/]
  script:
    - if [ "$CI_PIPELINE_SOURCE" = schedule ]; then SELECT="--with nightly"; fi
    # If the fetch fails, the run reports each test whose asset is missing.
    - ASSETS_TOKEN=$fetch_token harness fetch --shard "${CI_NODE_INDEX:-1}/$CI_NODE_TOTAL" $SELECT || true
    - >-
      harness run --output-on-failure --shard "${CI_NODE_INDEX:-1}/$CI_NODE_TOTAL"
      --json "shards/${CI_NODE_INDEX:-1}.json" $SELECT
  artifacts:
    when: always
    paths: [shards/]

merge:
  extends: .harness
  needs: [shard]
  when: always
  script:
    - harness merge shards/*.json --json report/report.json --junit report/junit.xml --html report/report.html
  artifacts:
    when: always
    expose_as: Model report
    paths: [report/]
    reports:
      junit: report/junit.xml
