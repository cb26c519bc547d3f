"""Reading a run folder."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlsys.core.errors import InputError
from rlsys.job.load import build_job
from rlsys.job.schema import Job
from rlsys.policies.spec import Parameters, PolicySpec
from rlsys.store.checkpoint import State, policy_from_bytes, state_from_bytes
from rlsys.store.folder import Folder
from rlsys.store.manifest import Manifest, latest

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward

INPUTS = "_inputs/"


def split_checkpoint(name: str | Path) -> tuple[str, str]:
    """Split RUN@best, RUN@last or RUN@120 into the folder and the checkpoint."""
    match = re.fullmatch(r"(.+)@(best|last|\d+)", str(name))
    return (match[1], match[2]) if match and not Path(name).exists() else (str(name), "last")


class Stored:
    """A run or a dataset, as one manifest describes it."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.content = manifest.content
        self.job: Job = build_job(self.content["job"], Path(self.content["job_folder"]))

    def read(self, name: str) -> bytes:
        return self.manifest.read(self.folder, name)

    def inputs(self, kind: str) -> dict[str, bytes]:
        """Return the files of something that the driver resolved once, such as "language"."""
        prefix = f"{INPUTS}{kind}/"
        names = [name for name in self.manifest.files if name.startswith(prefix)]
        return {name.removeprefix(prefix): self.read(name) for name in names}

    def language(self) -> "LanguageReward | None":
        if not (files := self.inputs("language")):
            return None
        from rlsys.language.reward import LanguageReward

        return LanguageReward.from_files(files)


class Run(Stored):
    @classmethod
    def open(cls, location: str | Path) -> "Run":
        folder = Folder(location)
        return cls(folder, latest(folder, "run"))

    def checkpoints(self) -> dict[int, str]:
        """Return the policy file of each kept checkpoint, by its iteration."""
        kept = [*self.content["checkpoints"], *filter(None, [self.content["best"]])]
        return {entry["iteration"]: entry["policy"] for entry in kept}

    def policy(self, which: str = "last") -> tuple[PolicySpec, Parameters]:
        """Load the "last" or the "best" policy, or that of an iteration."""
        kept, last = self.checkpoints(), self.content["checkpoints"][-1]
        named = {"last": last, "best": self.content["best"] or last}
        iteration = named[which]["iteration"] if which in named else int(which)
        if iteration not in kept:
            raise InputError(
                f"{self.folder} keeps no checkpoint of iteration {iteration}. Choose from: last, "
                f"best, {', '.join(map(str, sorted(kept)))}."
            )
        return policy_from_bytes(self.read(kept[iteration]), self.job.folder)

    def state(self, position: int = -1) -> State:
        return state_from_bytes(self.read(self.content["checkpoints"][position]["learner"]))

    def metrics(self) -> list[dict[str, Any]]:
        """Return one row for each iteration. Nothing in them depends on the clock."""
        files = (self.read(name) for name in self.content["metrics"])
        return [json.loads(line) for data in files for line in data.splitlines()]

    def timings(self) -> list[dict[str, float]]:
        return self._logged("timings")

    def events(self) -> list[dict[str, Any]]:
        """Return the messages of the run's drivers. A fault has "fault" true."""
        return self._logged("events")

    def _logged(self, key: str) -> list[Any]:
        return [row for name in self.content["logs"] for row in json.loads(self.read(name))[key]]
