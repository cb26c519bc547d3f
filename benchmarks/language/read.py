"""How often is a labelled sentence misread? python benchmarks/language/read.py FOLDER"""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path

import typer

from rlsys.envs.factory import EnvFactory
from rlsys.job.language import LanguageConfig
from rlsys.job.load import load_job
from rlsys.language.preparing import prepare


def main(folder: Path) -> None:
    """Readings are cached, so a run that was stopped goes on where it was."""
    counts = Counter[str]()
    for path in sorted(folder.glob("*/sentences.jsonl")):
        job = load_job(path.with_name("job.toml"))
        with closing(EnvFactory.of(job.env, job.folder).build()) as env:
            for row in map(json.loads, path.read_text("utf-8").splitlines()):
                steps = prepare(LanguageConfig(instruction=row["sentence"]), env).readings
                earning = {event for step in steps if not step.forbids for event in step.events}
                costing = {event for step in steps if step.forbids for event in step.events}
                wanted, unwanted = {*row["wanted"]}, {*row["unwanted"]}
                faults = {
                    "reward an unwanted event": earning & unwanted,
                    "miss a wanted event": wanted - earning,
                    "charge nothing for an unwanted event": unwanted - costing,
                    "charge for a wanted event and never reward it": (costing & wanted) - earning,
                    "reward an event that is not mentioned": earning.difference(
                        wanted, unwanted, row.get("either", ())
                    ),
                }
                counts.update({"in all": 1, "warn": bool(unwanted), "ask": bool(wanted)})
                counts.update({fault: bool(events) for fault, events in faults.items()})
                if found := [fault for fault, events in faults.items() if events]:
                    read = " | ".join(f"{step.text}: {step.meaning}" for step in steps)
                    print(f"{row['sentence']}\n    {read}\n    {found}", flush=True)
    for what, count in counts.items():
        print(f"{count:4} sentences {what}")


if __name__ == "__main__":
    typer.run(main)
