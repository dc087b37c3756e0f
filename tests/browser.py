"""Where Chromium is. Run as a script, its exit status says whether there is one."""

import os
import shutil
import sys

NAMES = [
    os.environ.get("CHROMIUM", "chromium"),
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
]
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]

if __name__ == "__main__":
    sys.exit(CHROMIUM is None)
