"""Explore an ALE game with default cells, and replay the best route in ALE's own environment."""

import time
from pathlib import Path

import ale_py
import gymnasium
import typer

import rlsys


def main(game: str, out: Path, seed: int = 0, steps: int = 2_000_000) -> None:
    name, best, started = f"ALE/{game}-v5", [None], time.process_time()

    def note(job, row):
        if row["best_return"] != best[0]:
            best[0] = row["best_return"]
            print(f"{row['steps']:,} steps, {row['cells']:,} cells: {best[0]}", flush=True)

    keys = {"seed": seed, "steps": steps}
    found = rlsys.explore(name, keys, workers=0, out=out, resume=True, on_iteration=note)
    minutes = (time.process_time() - started) / 60
    gymnasium.register_envs(ale_py)
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(name, frameskip=1))
    env.reset(seed=found["reset_seed"])
    replayed = sum(env.step(action)[1] for action in found["best_actions"])
    print(f"{game}: {found['best_return']:,g}, replayed {replayed:,g}, {found['cells']:,} cells,")
    print(f"{len(found['best_actions']):,} steps long, {minutes:.0f} CPU minutes.")


if __name__ == "__main__":
    typer.run(main)
