"""A worker. Its one argument is the file descriptor of its connection to the driver."""

import faulthandler
import os
import signal
import sys
from multiprocessing.connection import Connection

from gradmark.worker.overlaid_imports import OverlaidImports
from gradmark.worker.server import serve

# Both write the stack to the log, where the driver finds the user's line.
faulthandler.enable()
faulthandler.register(signal.SIGUSR1, all_threads=True)
sys.meta_path.append(OverlaidImports())
descriptor = int(sys.argv.pop())
os.set_inheritable(descriptor, False)
serve(Connection(descriptor))
