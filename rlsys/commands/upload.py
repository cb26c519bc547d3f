"""Checking a command here, and rewriting it for a cluster with the files that it needs there."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from rlsys.cluster.bundle import Bundle
from rlsys.commands.launch import vanishing_out
from rlsys.commands.playing import check_evaluations, evaluated
from rlsys.core.errors import InputError
from rlsys.execution.config import require_reservable
from rlsys.job.describe import toml_value
from rlsys.job.load import find_job, load_job, parse_overrides, with_overrides
from rlsys.job.schema import Job
from rlsys.sampling.players import BUILT_IN, Scripted
from rlsys.store.folder import Folder, is_uri
from rlsys.store.manifest import MANIFESTS, latest
from rlsys.store.minari_datasets import PREFIX
from rlsys.store.run import Stored, split_checkpoint
from rlsys.training.preparation import Preparation

logger = logging.getLogger("rlsys")

_POLICIES = ("policy", "a", "b", "expert", "beside")
_STORED = (*_POLICIES, "init_from", "policy_logs", "expert_logs", "location")
_TRAINING = ("train", "sweep", "tune", "check", "bench")
_FILES = ("actions", "examples", "instructions", "descriptions", "model", "encoder")


class Upload:
    """Takes a command's parameters by name, and changes those that name local files.

    Relative paths are uploaded. A URI or an absolute path of a run or dataset is read where it is.
    """

    def __init__(self, command: str, parameters: dict[str, Any]) -> None:
        self.parameters = parameters = dict(parameters)
        self.bundle = Bundle()
        self._uploads = 0
        out = parameters.get("out")
        if out is None and command in ("train", "explore"):
            raise vanishing_out("runs/, the default,")
        if out is not None and not is_uri(str(out)) and not str(out).startswith(("/", "~")):
            raise vanishing_out(str(out))
        if "address" in parameters and parameters.get("workers") != 0:
            parameters["address"] = parameters["address"] or "auto"
        functions = [
            name
            for key in _POLICIES
            if (name := parameters.get(key)) and ":" in name and "/" not in name
        ]
        if isinstance(parameters.get("job"), list | tuple):
            self._stage_several_jobs()
        job = self._find_job()
        if job:
            self._check(job, functions, command)
            self.bundle.add_job(job, functions)
            self._stage_grid(job)
            if job.language and job.language.model and Path(job.language.model).exists():
                setting = f"language.model={toml_value(self._upload(job.language.model))}"
                parameters["settings"] = [*(parameters.get("settings") or ()), setting]
            archive = job.route and job.route.archive
            if archive and command in _TRAINING and Path(archive).exists():
                setting = f"route.archive={toml_value(self._upload(archive))}"
                parameters["settings"] = [*(parameters.get("settings") or ()), setting]
        else:
            self.bundle.add_modules(functions, Path.cwd())
            for uri in filter(is_uri, (parameters.get(key) or "" for key in _POLICIES)):
                logger.warning(
                    f"Only the cluster reads {uri}, so the modules, files and variables of its job "
                    "are not sent. If it has any, give the job with --job."
                )
        if isinstance(parameters.get("job"), str):
            parameters["job"] = self._upload_job(parameters["job"])
        for key in parameters.keys() & {*_STORED, *_FILES}:
            self._stage(key, functions)

    def _stage_several_jobs(self) -> None:
        for name in self.parameters["job"]:
            job = load_job(name, parse_overrides(self.parameters.get("settings")))
            self._check(job, [], "bench")
            self.bundle.add_job(job)
        self.parameters["job"] = [self._upload_job(name) for name in self.parameters["job"]]

    def _stage_grid(self, job: Job) -> None:
        given = self.parameters.get("grid") or self.parameters.get("search")
        for key, values in parse_overrides(given).items():
            for value in values if isinstance(values, list) else [values]:
                try:
                    varied = with_overrides(job, {key: value})
                except InputError:  # It may need another key's value. The sweep checks each cell.
                    continue
                self.bundle.add_job(varied)

    def _upload_job(self, name: str) -> str:
        if not Path(name).expanduser().is_file():
            return name
        # Beside the modules, which a job looks for in its own folder.
        path = find_job(name)
        self.bundle.add(path, Path(path.name))
        return f"./{path.name}"

    def _find_job(self) -> Job | None:
        overrides = parse_overrides(self.parameters.get("settings"))
        if isinstance(name := self.parameters.get("job"), str):
            return load_job(name, overrides)
        for key in (*_POLICIES, "location"):
            location = split_checkpoint(self.parameters.get(key) or "")[0]
            if location and (Path(location).expanduser() / MANIFESTS).is_dir():
                folder = Folder(location)
                if (manifest := latest(folder)).kind in ("run", "dataset"):
                    return with_overrides(Stored(folder, manifest).job, overrides)
        return None

    def _check(self, job: Job, functions: list[str], command: str) -> None:
        require_reservable(job.runtime)
        scripted = [
            *functions,
            *(n for key in _POLICIES if (n := self.parameters.get(key)) in BUILT_IN),
        ]
        try:
            # A resume takes what its job leaves unset from a run that only the cluster may see.
            if command == "train" and (job.algorithm.name or not self.parameters.get("resume")):
                with closing(Preparation(job)) as prepared:
                    prepared.start_from(None if self.parameters.get("init_from") else "")
            check_evaluations(
                [evaluated(job, Scripted(name, job.folder)) for name in scripted or ["random"]]
            )
        except InputError as error:
            if not job.runtime.pip or not isinstance(error.__cause__, ImportError):
                raise
            logger.warning(f"Left for the cluster to check, with runtime.pip: {error.__cause__}.")

    def _stage(self, key: str, functions: list[str]) -> None:
        name = str(self.parameters[key] or "")
        if not name or name in (*BUILT_IN, *functions) or is_uri(name) or name.startswith(PREFIX):
            return
        location = split_checkpoint(name)[0]
        path = Path(location).expanduser()
        if key in _STORED and not path.is_absolute() and not path.exists():
            raise InputError(f"There is no {location} to upload. Check the path, or give a URI.")
        if path.exists() and (key in _FILES or not path.is_absolute()):
            self.parameters[key] = self._upload(location) + name.removeprefix(location)

    def _upload(self, location: str) -> str:
        self._uploads += 1
        path = Path(location).expanduser().resolve()
        name = Path("_uploads", str(self._uploads), path.name)
        self.bundle.add(path, name)
        return str(name)
