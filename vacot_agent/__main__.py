"""`python -m vacot_agent`, which is how torchrun and accelerate launch a command."""

import os
import sys

from vacot_agent.cli import main
from vacot_agent.jobs.ranks import rank_and_world

try:
    main()
except SystemExit as ending:
    if sys.argv[1:2] != ["train"] or rank_and_world()[1] == 1:
        raise
    # A collective's worker thread may still be letting go of a tensor. If Python shuts down under it the rank aborts,
    # and the launcher reports a finished run as failed. Every file is closed by now.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(int(ending.code or 0))
