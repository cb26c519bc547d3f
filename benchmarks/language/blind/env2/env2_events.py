from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava
from minigrid.minigrid_env import MiniGridEnv


class Rooms(MiniGridEnv):
    def __init__(self, render_mode=None):
        space = MissionSpace(mission_func=lambda: "play")
        super().__init__(space, width=8, height=6, max_steps=300, render_mode=render_mode)

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self.grid.vert_wall(5, 0)
        self.gate = Door("yellow", is_locked=True)
        self.put_obj(self.gate, 5, 2)
        self.put_obj(Key("yellow"), 4, 1)
        self.put_obj(Ball("green"), 1, 1)
        self.put_obj(Ball("purple"), 2, 4)
        self.put_obj(Box("grey"), 4, 4)
        self.put_obj(Lava(), 1, 4)
        self.put_obj(Floor("blue"), 3, 2)
        self.put_obj(Floor("blue"), 4, 2)
        self.put_obj(Goal(), 6, 2)
        self.agent_pos, self.agent_dir, self.mission = (2, 2), 0, "play"


def make(render_mode=None):
    return Rooms(render_mode)


def carried(env):
    return f"{env.carrying.color} {env.carrying.type}" if env.carrying else "nothing"


def boxes(env):
    return sum(isinstance(each, Box) for each in [*env.grid.grid, env.carrying])


def locked(env):
    return int(env.gate.is_locked)


def underfoot(env):
    cell = env.grid.get(*env.agent_pos)
    return cell.type if cell else "nothing"
