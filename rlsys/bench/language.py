"""The language benchmark: successful episodes on LEARN's 15 tasks, by form of shaping."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from rlsys.analysis.sweeps import by_task_and_seed, seed_means, task_means
from rlsys.commands.sweep import sweep as run_sweep
from rlsys.commands.sweep_plan import GridPoint
from rlsys.core.errors import InputError, suggest
from rlsys.core.files import read_text
from rlsys.core.intervals import mean_interval, ratio_interval
from rlsys.core.tables import keyed_rows, split_key, whole_number
from rlsys.envs.event_names import is_approach
from rlsys.envs.montezuma.env import MontezumaBatch
from rlsys.envs.montezuma.tasks import TASKS
from rlsys.job.language import LanguageConfig
from rlsys.job.load import dotted, load_job
from rlsys.language.clips import SENTENCE_COLUMN, SENTENCE_FILE_LIMIT, sentence_of
from rlsys.language.preparing import prepare

ARMS: dict[str, dict[str, Any]] = {
    # With settings of its own: it has to find its first success by chance.
    "none": {
        "language.potential": "none",
        "algorithm.entropy": 0.06,
        "algorithm.learning_rate": 0.12,
        "algorithm.momentum": 0.65,
        "rollout.horizon": 200,
    },
    "published": {
        "language.potential": "frequency",
        "language.credit": "published",
        "language.scale": 0.1,
    },
    "frequency": {"language.potential": "frequency"},
    "ordered": {"language.potential": "ordered"},
    "wrong": {"language.potential": "ordered"},
    "vague": {"language.potential": "ordered"},
    "novelty": {"language.potential": "novelty"},
    # These two have the other settings of `_PPO_JOB`. PPO alone has its own best learning rate.
    "ppo": {"language.potential": "none", "algorithm.learning_rate": 7e-4},
    "learn": {"language.potential": "frequency"},
}
#: Model-written. Each says too little to be of use, and the tasks take turns at them.
VAGUE = ("move around and jump a lot", "go somewhere, carefully", "wait, then use the ladder")
#: A task counts as learned from this many successes in a run, on average.
LEARNED = 50

_BUILT_IN = {n: [task.instruction or ""] for n, task in TASKS.items() if isinstance(n, int)}
_PPO_JOB, _PPO_ARMS = "montezuma-learn", ("ppo", "learn")
_TASK_COLUMN = r"tasks?(?: ?(?:id|no|nr|number|#))?"

logger = logging.getLogger("rlsys")


def read_instructions(path: str | Path) -> dict[int, list[str]]:
    """Read lines of a task's number and an instruction. A task may have several."""
    instructions: dict[int, list[str]] = defaultdict(list)
    text = read_text(path, "instruction file", SENTENCE_FILE_LIMIT)
    for row in keyed_rows(text, str(path), _TASK_COLUMN, SENTENCE_COLUMN):
        cells = row.cells
        if cells[0].lower() == "task" and len(cells) == 2:  # As in "Task 4: go down".
            cells[:] = split_key(cells[1])
        if _task_number(cells[0]) is None and _task_number(cells[-1]) is not None:
            cells.reverse()
        if (task := _task_number(cells[0])) in _BUILT_IN:
            instructions[task].append(sentence_of(row, "instruction"))
        elif instructions or row.headed or task is not None or not cells[0]:
            cell = repr(cells[0][:40]) if cells[0] else "The task's cell is empty, which"
            raise InputError(f"{row.where}: {cell} is not a task. Give 1 to 15.")
        else:
            logger.warning("%s names no task, and is skipped as a heading.", row.where)
    if not instructions:
        raise InputError(
            f"{path} holds no instruction. Start each line with a task's number from 1 to 15, "
            "then a tab and the instruction."
        )
    return {task: list(dict.fromkeys(instructions[task])) for task in sorted(instructions)}


def _task_number(cell: str) -> Any:
    return whole_number(cell.lower().removeprefix("task").strip(" :)"))


def choose_instructions(
    path: str | Path | None, tasks: str | Sequence[int] | None
) -> dict[int, list[str]]:
    """Return the file's instructions or the built-in ones, for a list of tasks or for all."""
    instructions = _BUILT_IN if path is None else read_instructions(path)
    if tasks is None:
        return instructions
    chosen = _pick(tasks, "task", list(map(str, instructions)))
    return {task: texts for task, texts in instructions.items() if str(task) in chosen}


def wrong_instructions(instructions: Mapping[int, list[str]]) -> dict[str, dict[int, str]]:
    """For each instruction and its task, find the next task's that starts with another move."""
    listed = [(task, text) for task, texts in instructions.items() for text in texts]
    with closing(MontezumaBatch()) as env:
        first_moves = {text: _first_move(text, env) for _, text in listed}
    swaps: dict[str, dict[int, str]] = defaultdict(dict)
    for index, (task, text) in enumerate(listed):
        for other_task, other in listed[index + 1 :] + listed[:index]:
            if (
                other_task != task
                and first_moves[other]
                and not first_moves[other] & first_moves[text]
            ):
                swaps[text][task] = other
                break
        else:
            raise InputError(
                f"No other task's instruction starts differently from task {task}'s, so there is "
                "no wrong one for it. Add tasks, or leave out the arm `wrong`."
            )
    return swaps


def benchmark_reward(
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    instructions: str | Path | None = None,
    arms: str | Sequence[str] = "none,published,frequency,ordered",
    tasks: str | Sequence[int] | None = None,
    seeds: int = 3,
    steps: int = 30_000,
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Train the `montezuma` job for each arm, task, instruction and seed, and compare the arms."""
    by_task, chosen = choose_instructions(instructions, tasks), _pick(arms, "arm", list(ARMS))
    overrides = {"steps": steps, **(overrides or {})}
    swaps = wrong_instructions(by_task) if "wrong" in chosen else {}
    cells = []
    for arm in chosen:
        settings = (_ppo_settings() if arm in _PPO_ARMS else {}) | ARMS[arm]
        own = {k: v for k, v in settings.items() if k not in overrides or k == "language.potential"}
        for task, texts in by_task.items():
            said: list[Any] = [swaps[text][task] for text in texts] if arm == "wrong" else texts
            if own["language.potential"] in ("none", "novelty") or arm == "vague":
                said = [VAGUE[task % len(VAGUE)] if arm == "vague" else None]
            for given in dict.fromkeys(said):
                changes = {"env.options.task": task, "language.instruction": given, **own}
                cells.append(GridPoint({"arm": arm, "task": task, "instruction": given}, changes))
    sweep = run_sweep(
        "montezuma",
        overrides,
        out=out,
        grid=cells,
        seeds=seeds,
        metric="successes",
        across=("task", "instruction"),
        resume=resume,
        workers=workers,
        address=address,
        on_progress=on_progress,
    )
    return {
        "instructions": {str(task): texts for task, texts in by_task.items()},
        "arms": compare_arms(sweep["rows"]),
        "table": sweep["table"],
        "failed": sweep["failed"],
    }


def _ppo_settings() -> dict[str, Any]:
    job, sections = load_job(_PPO_JOB), {"policy", "rollout", "algorithm", "language"}
    stated = dict(dotted(job.model_dump(include=sections, exclude_unset=True)))
    stated |= {f"env.options.{key}": v for key, v in job.env.options.items() if key != "task"}
    return stated | {"rollout.episodes": job.rollout.episodes}  # PPO would warn of any other.


def compare_arms(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return each arm's mean successes by task, their total, and its ratio to the unshaped total.

    `learn` is compared with `ppo`, and the others with `none`. "worst_ratio" is the least ratio on
    a task that is learned unshaped. The samples of the 95% intervals are the seeds' totals, so one
    seed gives none.
    """
    runs: dict[str, list[tuple[str, int | None, int]]] = defaultdict(list)
    for row in rows:
        if row["successes"] is not None:
            runs[row["arm"]].append((str(row["task"]), row.get("seed"), row["successes"]))
    arms: dict[str, dict[str, Any]] = {}
    totals = {}
    for arm, own in runs.items():
        means = task_means(scores := by_task_and_seed(own))
        totals[arm] = {seed: mean * len(means) for seed, mean in seed_means(scores).items()}
        arms[arm] = {
            "tasks": means,
            "total": sum(means.values()),
            "total_interval": mean_interval(np.array([*totals[arm].values()])),
            "learned": sum(mean >= LEARNED for mean in means.values()),
            "runs_learned": float(np.mean([count >= LEARNED for *_, count in own])),
        }
    for arm, summary in arms.items():
        base = "ppo" if arm in _PPO_ARMS else "none"
        comparable = base in arms and arms[base]["total"]
        comparable = comparable and summary["tasks"].keys() == arms[base]["tasks"].keys()
        summary["ratio"] = summary["total"] / arms[base]["total"] if comparable else None
        seeds = [seed for seed in totals[arm] if comparable and seed in totals[base]]
        ours, theirs = (np.array([totals[each][seed] for seed in seeds]) for each in (arm, base))
        summary["ratio_interval"] = ratio_interval(ours, theirs) if arm != base else None
        unshaped = arms[base]["tasks"] if comparable else {}
        summary["worst_ratio"] = min(
            (summary["tasks"][task] / mean for task, mean in unshaped.items() if mean >= LEARNED),
            default=None,
        )
    return arms


def _pick(given: str | Sequence[Any], what: str, known: list[str]) -> list[str]:
    text = " ".join(map(str, np.atleast_1d(given)))
    words = list(dict.fromkeys(re.findall(r"[^\s,;]+", text.lower())))
    for word in words or [""]:
        if word not in known:
            raise InputError(f"There is no {what} {word!r} here. {suggest(word, known)}")
    return words


def _first_move(instruction: str, env: MontezumaBatch) -> set[str]:
    reward = prepare(LanguageConfig(instruction=instruction), env)
    assert reward
    asked = (step.events for step in reward.readings if not step.forbids)
    moves = ({name for name in events if not is_approach(name)} for events in asked)
    return next(filter(None, moves), set())
