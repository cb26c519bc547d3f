"""LEARN against PPO alone on the 15 tasks. See README.md for the commands and their cost.

Each finished run is a small file under --out, and is not run again.
"""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import rlsys
from rlsys.bench.language import choose_instructions
from rlsys.core.files import write_atomically
from rlsys.core.intervals import ratio_interval
from rlsys.envs.montezuma.env import MontezumaBatch
from rlsys.language.captions import caption_clip
from rlsys.language.clips import DescribedClip, read_actions
from rlsys.language.fitting import default_model, fit_model
from rlsys.language.model import RewardModel
from rlsys.language.scoring import intended_events
from rlsys.language.vocabulary import event_examples

Keys = dict[str, Any]

FOLDS = 3
RATE, SCALE = "algorithm.learning_rate", "language.scale"
#: Where the job `montezuma-learn` has tuned values, these are the authors'.
AUTHORS: Keys = {RATE: 7e-4, SCALE: 1.0}
#: Each arm has the authors' settings and two more. PPO alone has no coefficient to change.
GRIDS: dict[str, list[Keys]] = {
    "ppo": [{}, {RATE: 2.5e-4}, {RATE: 1e-4}],
    "learn": [{}, {SCALE: 0.1}, {SCALE: 0.1, RATE: 2.5e-4}],
}
CNN = {
    "env.options.observation": "frame",
    "policy.convolutions": [[32, 8, 4], [64, 4, 2], [32, 3, 1]],
}


class Experiment:
    def __init__(self, out: Path, texts: dict[int, list[str]], clips: Path | None, steps: int):
        self.out, self.texts, self.steps = out, texts, steps
        out.mkdir(parents=True, exist_ok=True)
        self.arms: dict[str, Keys] = {"ppo": {"language.potential": "none"}, "learn": {}}
        self.arms["constant"] = self._stored("constant", constant_model)
        if clips:
            self.arms["human clips"] = self._stored("human", lambda: human_model(clips))

    def successes(self, arm: str, keys: Keys, task: int, seed: int) -> int:
        """The seeds of a task take turns at its instructions."""
        texts = self.texts[task]
        keys = keys | {"steps": self.steps, "seed": seed, "env.options.task": task}
        keys |= {} if arm == "ppo" else {"language.instruction": texts[seed % len(texts)]}
        name = hashlib.sha256(json.dumps([arm, keys], sort_keys=True).encode()).hexdigest()[:16]
        if not (path := self.out / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as folder:
                whole = AUTHORS | keys | self.arms[arm]
                run = rlsys.train("montezuma-learn", whole, workers=0, out=folder)
            row = {"arm": arm, "keys": keys, "successes": run.successes}
            write_atomically(path, json.dumps(row).encode())
            print(row, flush=True)
        return int(json.loads(path.read_text())["successes"])

    def tuned(self, arm: str) -> dict[int, Keys]:
        """Give each task the setting that did best on the tasks of the other folds."""
        grid, tasks = GRIDS[arm], list(self.texts)
        scores = np.array([[self.successes(arm, keys, t, 0) for t in tasks] for keys in grid])
        print(arm, *zip(grid, scores.sum(axis=1).tolist(), strict=True))
        folds = np.arange(len(tasks)) % FOLDS
        best = (scores[:, folds != fold].sum(axis=1).argmax() for fold in folds)
        return {task: grid[at] for task, at in zip(tasks, best, strict=True)}

    def compare(self, title: str, settings: dict[str, dict[int, Keys]], seeds: int) -> None:
        """Print each arm's successes, and its ratio to PPO's with a 95% interval over seeds."""
        counts = {
            arm: np.array([[self.successes(arm, own[t], t, s) for t in own] for s in range(seeds)])
            for arm, own in settings.items()
        }
        print(f"\n{title}\n| Arm | Mean by task | Total | Ratio | Interval |")
        theirs = counts["ppo"].sum(axis=1)
        for arm, own in counts.items():
            ours = own.sum(axis=1)
            ratio = f"{ours.sum() / theirs.sum():.2f}" if theirs.any() else None
            interval = None if arm == "ppo" else ratio_interval(ours, theirs)
            means = own.mean(axis=0).round().astype(int).tolist()
            print(f"| {arm} | {means} | {ours.mean():,.0f} | {ratio} | {interval} |", flush=True)

    def alike(self, arms: Sequence[str], keys: Keys) -> dict[str, dict[int, Keys]]:
        return {arm: dict.fromkeys(self.texts, keys) for arm in arms}

    def _stored(self, name: str, make: Any) -> Keys:
        if not (path := self.out / f"{name}.safetensors").exists():
            write_atomically(path, make().to_bytes())
        return {"language.model": str(path.absolute())}


def constant_model() -> RewardModel:
    """A potential of −1 whatever is done, which is a small bonus for staying alive."""
    model = default_model(MontezumaBatch())
    last = {
        "joint.1.weight": 0 * model.weights["joint.1.weight"],
        "joint.1.bias": np.float32([-50]),
    }
    return RewardModel(model.card, model.weights | last)


def human_model(path: Path) -> RewardModel:
    """Fit on human play. A rule picks model-written wordings for what each clip's actions do."""
    env, generator, clips = MontezumaBatch(), np.random.default_rng(0), []
    examples = event_examples(env)
    for name, actions in read_actions(path, env.action_names).items():
        events = intended_events(actions.tolist(), env.action_names, env.event_names)
        events[:, env.event_names.index("wait")] = 0  # Most frames are idle, which no one mentions.
        said = (caption_clip(events, env.event_names, examples, generator) for _ in range(3))
        clips += [DescribedClip(name, actions, sentence) for sentence in said if sentence]
    return fit_model(env, clips)


def main(
    stage: Annotated[str, typer.Argument(help="published, tuned or cnn.")],
    out: Annotated[Path, typer.Option()],
    instructions: Annotated[Path | None, typer.Option(help="Default: the built-in ones.")] = None,
    clips: Annotated[Path | None, typer.Option(help="An action file of human play.")] = None,
    tasks: str | None = None,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    steps: Annotated[int, typer.Option(min=1)] = 100_000,
) -> None:
    if stage not in ("published", "tuned", "cnn"):
        raise typer.BadParameter("Give published, tuned or cnn.")
    runs = Experiment(out, choose_instructions(instructions, tasks), clips, steps)
    if stage == "published":
        runs.compare(
            "With the authors' settings", runs.alike(["ppo", "learn", "constant"], {}), seeds
        )
    elif stage == "tuned":
        settings = {arm: runs.tuned(arm) for arm in GRIDS}
        print(json.dumps(settings))
        settings |= {arm: settings["learn"] for arm in runs.arms if arm not in GRIDS}
        runs.compare("Tuned by cross-validation over tasks", settings, seeds)
    else:
        runs.compare("With the authors' CNN", runs.alike(["ppo", "learn"], CNN), seeds)


if __name__ == "__main__":
    typer.run(main)
