"""Distributed rollouts on Ray with the same bits on any number of workers.

Importing this package registers its Gymnasium environments.
"""

from rlsys.envs.registry import register_environments

__version__ = "0.1.0"

register_environments()
