# Save this as .github/workflows/models.yml, beside a copy of pytest-model-matrix's own
# .github/workflows/model-matrix.yml, and fill in `install`.
name: Models

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * *"

permissions:
  contents: read

jobs:
  models:
    uses: ./.github/workflows/model-matrix.yml
    with:
      # A folder or submodule of your repository, or git+https://YOUR-HOST/pytest-model-matrix.git@COMMIT.
      # Add what your own tests need, such as: -r requirements.txt
      install: ./path/to/pytest-model-matrix
      # For a GPU, also name its runner in `runs-on`.
      # runtime: onnxruntime-gpu[cuda,cudnn]
      shards: 4
      # The schedule adds the tests that `opt_in: [nightly]` withholds from every other run.
      name: ${{ github.event_name == 'schedule' && 'nightly' || 'matrix' }}
      select: ${{ github.event_name == 'schedule' && '--with nightly' || '' }}
