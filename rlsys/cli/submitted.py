"""The entry point of a submitted job, run as a script in its working folder on the head.

It moves to a copy of that folder before importing rlsys. Where nodes share a disk, Ray deletes
and unpacks the folder again whenever another node takes up the job.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path


def run() -> None:
    from rlsys.cli import main
    from rlsys.cli.output import RESULT_MARK, reserve_stdout
    from rlsys.cluster.private import restore_home
    from rlsys.execution.connect import SUBMITTED
    from rlsys.execution.jobs_api import ARGUMENTS

    restore_home()
    os.environ[SUBMITTED] = "1"
    sys.argv[1:] = json.loads(Path(ARGUMENTS).read_text())
    reserve_stdout(RESULT_MARK)
    main()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rlsys-job-") as folder:
        shutil.copytree(Path.cwd(), folder, dirs_exist_ok=True)
        os.chdir(folder)
        sys.path[0] = folder
        run()
