"""The environments that rlsys registers with Gymnasium."""

import gymnasium

_ENTRY_POINTS = {
    "rlsys/Helicopter-v0": "rlsys.envs.helicopter.env:HelicopterEnv",
    "rlsys/Montezuma-v0": "rlsys.envs.montezuma.env:MontezumaEnv",
    "rlsys/Tiger-v0": "rlsys.envs.tiger:TigerEnv",
    "rlsys/Household-v0": "rlsys.envs.household.env:HouseholdEnv",
    "rlsys/Courier-v0": "rlsys.envs.courier:CourierEnv",
    "rlsys/Sleep-v0": "rlsys.envs.sleep:SleepEnv",
}


def register_environments() -> None:
    for name, entry_point in _ENTRY_POINTS.items():
        gymnasium.register(name, entry_point)
