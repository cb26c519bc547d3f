"""The entry point of a submitted job, on the cluster's head."""

import json
import os
import sys
from pathlib import Path

from rlsys.cli import main
from rlsys.cli.output import RESULT_MARK, reserve_stdout
from rlsys.runtime.cluster import SUBMITTED
from rlsys.runtime.jobs_api import ARGUMENTS
from rlsys.runtime.private import restore_home

if __name__ == "__main__":
    restore_home()
    os.environ[SUBMITTED] = "1"
    sys.argv[1:] = json.loads(Path(ARGUMENTS).read_text())
    reserve_stdout(RESULT_MARK)
    main()
