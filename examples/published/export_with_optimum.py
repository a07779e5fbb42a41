"""Export one commit of a Hub model as `optimum-cli export onnx` does: REPO COMMIT TASK FOLDER.

It runs in an environment of its own, because optimum needs older libraries than the tests do.
"""

import sys

from optimum.exporters.onnx import main_export

repo, commit, task, folder = sys.argv[1:]
main_export(repo, folder, task=task, revision=commit)
