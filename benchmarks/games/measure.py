"""The evaluation of games of several agents. Each result is a file, and is not measured again."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyspiel
from open_spiel.python.algorithms.exploitability import exploitability
from open_spiel.python.policy import TabularPolicy
from pettingzoo.classic import connect_four_v3, tictactoe_v3

import rlsys

DRAWS, MCTS_GAMES, CPU_MINUTES = 100_000, 200, 30
KUHN = {"id": "shimmy:OpenSpielCompatibilityV0", "options": {"game_name": "kuhn_poker"}}


def train(env, steps, seed, out, given, stop=lambda: False):
    """Return the CPU time, and after each iteration the steps, the CPU time and the return."""
    curve, started = [], time.process_time()

    def note(job, row):
        curve.append((row["steps"], time.process_time() - started, row["return"]))
        if stop():
            raise rlsys.StopTraining

    job = {"env": env, "steps": given.steps or steps, "seed": seed}
    result = rlsys.train(job, given.set, workers=0, out=out, on_iteration=note)
    return {"steps": result.steps, "cpu_s": time.process_time() - started}, curve


def tic_tac_toe(seed, out, given):
    """Follow every line of play against the most likely actions, from both seats."""
    found, _ = train({"id": "pettingzoo.classic.tictactoe_v3:env"}, 10**6, seed, out, given)
    policy, game = rlsys.load_policy(out), tictactoe_v3.env()

    def results(seat, moves):
        game.reset()
        for move in moves:
            game.step(move)
        if any(game.terminations.values()):
            return [game.rewards[game.possible_agents[seat]]]
        seen = game.observe(game.agent_selection)
        options = [policy(seen)] if len(moves) % 2 == seat else np.flatnonzero(seen["action_mask"])
        return [each for move in options for each in results(seat, [*moves, int(move)])]

    lines = results(0, []) + results(1, [])
    return found | {"lines": len(lines), "lost": lines.count(-1)}


def kuhn(seed, out, given):
    """The probabilities are the shares of many draws from the loaded policy."""
    found, _ = train(KUHN, 2 * 10**6, seed, out, given)
    policy, game = rlsys.load_policy(out, sample=True), pyspiel.load_game("kuhn_poker")
    table = TabularPolicy(game)
    for row, state in zip(table.action_probability_array, table.states, strict=True):
        seen = np.tile(state.observation_tensor(state.current_player()), (DRAWS, 1))
        row[:] = np.bincount(policy(seen, np.ones((DRAWS, 2), np.int8)), minlength=2) / DRAWS
    return found | {"exploitability": exploitability(game, table)}


def connect_four(seed, out, given):
    """MCTS has 100 simulations of one random rollout each, and OpenSpiel's usual settings."""
    end = time.process_time() + 60 * CPU_MINUTES
    env = {"id": "pettingzoo.classic.connect_four_v3:env"}
    found, _ = train(env, 10**9, seed, out, given, lambda: time.process_time() > end)
    random = rlsys.compare(out, "random", scenarios=500, workers=0)
    policy, ours, theirs = (
        rlsys.load_policy(out),
        connect_four_v3.env(),
        pyspiel.load_game("connect_four"),
    )
    returns = []
    for number in range(MCTS_GAMES):
        rollouts = pyspiel.RandomRolloutEvaluator(1, number)
        search = pyspiel.MCTSBot(theirs, rollouts, 2.0, 100, 1000, True, number, False)
        state, seat = theirs.new_initial_state(), number % 2
        ours.reset()
        while not state.is_terminal():
            own = state.current_player() == seat
            move = int(policy(ours.observe(ours.agent_selection))) if own else search.step(state)
            ours.step(move)
            state.apply_action(move)
        returns.append(state.returns()[seat])
    return found | {
        "random": [random[key] for key in ("wins", "draws", "losses")],
        "mcts": [returns.count(value) for value in (1, 0, -1)],
    }


def mpe(name):
    def part(seed, out, given):
        """Both returns are of training: means over agents, and over 50,000 of their steps."""
        found, curve = train({"id": f"mpe2.{name}:parallel_env"}, 10**6, seed, out, given)
        found["evaluation"] = rlsys.evaluate(out, scenarios=1000, workers=0)["return"]
        found["curve"] = curve
        return found

    return part


def against_rllib(name, found, given):
    file = given.out / f"{name}-rllib.json"
    if not file.exists():
        script = Path(__file__).with_name("rllib_mpe.py")
        subprocess.run([sys.executable, script, name, str(given.steps or 10**6), file], check=True)
    _, their_s, target = smoothed(json.loads(file.read_text()))[-1]
    reached = [row for row in smoothed(found["curve"]) if row[2] >= target]
    ours = f"{reached[0][1]:.0f} CPU s and {reached[0][0]:,} steps" if reached else "no time"
    return f"RLlib ends at {target:.2f} after {their_s:.0f} CPU s, which ours reaches in {ours}."


def smoothed(curve):
    rows = [row for row in curve if row[2] is not None]
    return [
        (steps, seconds, np.mean([row[2] for row in rows if 0 <= steps - row[0] < 50_000]))
        for steps, seconds, _ in rows
    ]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tic_tac_toe, kuhn, connect_four)}
    parts |= {name: mpe(name) for name in ("simple_speaker_listener_v4", "simple_spread_v4")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("results/games"))
    parser.add_argument("--steps", type=int, help="In place of the part's own.")
    parser.add_argument("--set", type=json.loads, default={}, help="The job's keys, as JSON.")
    parser.add_argument("--rllib", action="store_true", help="Compare with RLlib, on MPE.")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for seed in given.seeds:
        if not (file := given.out / f"{given.part}-{seed}.json").exists():
            file.write_text(json.dumps(parts[given.part](seed, file.with_suffix(""), given)))
        found = json.loads(file.read_text())
        print(given.part, seed, {k: v for k, v in found.items() if k != "curve"}, flush=True)
        if given.rllib:
            print(against_rllib(given.part, found, given), flush=True)
