"""The entry point of a Ray job that is submitted by hand or by KubeRay: `python jobs/run.py watch FOLDER ...`."""

import os

from tinyops.cli import main
from tinyops.settings import SUBMITTER_VARIABLE

if __name__ == "__main__":
    # So that the command refuses to log to a store on the job's own node.
    os.environ.setdefault(SUBMITTER_VARIABLE, "another machine")
    main()
