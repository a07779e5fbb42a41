"""Running jobs in a real supervisor, each in a folder of its own."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_model_matrix.child.call import Call
from pytest_model_matrix.kinds.command import CommandKeys
from pytest_model_matrix.options import Options
from pytest_model_matrix.results import Verdict
from pytest_model_matrix.run.jobs import Exit, Job, Supervisor
from pytest_model_matrix.run.verdicts import judge_call, judge_command

KINDS = Path(__file__).with_name("unruly_kinds.py")


@dataclass
class Ran:
    folder: Path
    exit: Exit
    verdict: Verdict

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def headline(self):
        return self.verdict.outcome, self.verdict.reason.partition("\n")[0]


class Bench:
    def __init__(self, root):
        self.root = root
        self.supervisor = Supervisor()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.supervisor.close()

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.root))

    def command(self, argv, keys=None, folder=None, **settings):
        job = self._job(argv, folder or self.new_folder(), settings)
        exit = self.supervisor.run(job)
        verdict = judge_command(CommandKeys(command=argv, **(keys or {})), job, exit)
        return Ran(Path(job.log).parent, exit, verdict)

    def shell(self, text, keys=None, **settings):
        return self.command(["sh", "-c", text], keys, **settings)

    def script(self, text, **settings):
        folder = self.new_folder()
        (folder / "script.py").write_text(text)
        return self.command([sys.executable, "script.py"], folder=folder, **settings)

    def kind(self, *steps, function="act", number=0, preload=(), folder=None, shares=False, **settings):
        folder = folder or self.new_folder()
        call = Call(
            function=f"{KINDS}:{function}",
            keys_type=f"{KINDS}:Steps",
            keys={"steps": steps, "number": number},
            preload=preload,
            import_paths=[str(self.root)],
            name="test",
            root=str(self.root),
            out=str(folder),
            threads=1,
            options=Options(),
            cache=str(self.root / "cache"),
            computed_cache=str(self.root / "cache"),
            journal=str(folder / "journal"),
            shares_process=shares,
        )
        job = self._job(call, folder, settings)
        exit = self.supervisor.run(job)
        return Ran(folder, exit, judge_call(job, exit))

    def _job(self, work, folder, settings):
        return Job(work=work, **{"cwd": str(folder), "log": str(folder / "log"), "timeout": 60, **settings})
