"""Ray's plugin for a node on which the job cannot be set up, as when pip fails there."""

from ray._private.runtime_env.plugin import RuntimeEnvPlugin


class Unfit(RuntimeEnvPlugin):
    name = "unfit"

    async def create(self, *_, **__):
        raise OSError("No space left on this node.")
