"""Starting the pool that a config asks for, with Ray or without."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rlsys.execution.config import PoolConfig
from rlsys.execution.local_pool import LocalPool
from rlsys.execution.pool import Pool


@contextmanager
def open_pool(config: PoolConfig) -> Iterator[Pool]:
    """Start the workers, for which Ray must be running."""
    with ExitStack() as stack:
        if config.workers == 0:
            yield LocalPool(config, stack)
            return
        from rlsys.execution.block_pool import pool_for

        pool = pool_for(config)
        stack.callback(pool.close)
        yield pool
