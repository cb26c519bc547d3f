"""Keeping an environment's secrets out of what a command says, since its errors may quote them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rlsys.core.errors import InputError, RunError
from rlsys.job.schema import Job
from rlsys.job.secrets import scrubbed

logger = logging.getLogger("rlsys")


@contextmanager
def redacting_secrets(jobs: Sequence[Job]) -> Iterator[None]:
    """Take them out of the log's messages and the errors of a block."""
    options = {"jobs": [job.env.arguments for job in jobs]}

    def hide(record: logging.LogRecord) -> bool:
        record.msg, record.args = scrubbed(record.getMessage(), options), ()
        return True

    logger.addFilter(hide)
    try:
        yield
    except (InputError, RunError) as error:
        if (text := scrubbed(str(error), options)) == str(error):
            raise
        error.args = (text,)
        raise error from None
    finally:
        logger.removeFilter(hide)
