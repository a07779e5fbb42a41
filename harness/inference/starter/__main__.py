"""Print, as JSON, a draft matrix for the folder given and remarks on it."""

import json
import sys
from pathlib import Path

from harness.inference.starter.drafting import Draft

draft = Draft(Path(sys.argv[1]))
json.dump({"document": draft.document(), "remarks": draft.remarks}, sys.stdout)
