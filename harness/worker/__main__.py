"""Serves steps over the socket given as the one argument: a line of JSON each way."""

import faulthandler
import json
import signal
import socket
import sys
from typing import Any

from gradmark.errors import UsageError
from gradmark.worker import faults, referee, survey
from gradmark.worker.imports import OwnImports
from gradmark.worker.runner import Runner


def serve(channel: socket.socket) -> None:
    runner, imports = Runner(), OwnImports.install()
    steps: dict[str, Any] = {
        "describe": survey.describe_source,
        "libraries": survey.libraries,
        "reference": referee.make_reference,
        "start": runner.start,
        "prepare": runner.prepare,
        "cold": runner.cold,
        "check": runner.check,
        "calibrate": runner.calibrate,
        "add_value": runner.add_value,
        "sample": runner.sample,
        "recheck": runner.recheck,
        "memory": runner.memory,
        "rates": runner.rates,
        "profile": runner.profile,
        "job": runner.job,
        "job_outputs": runner.job_outputs,
        "leave_last_call": runner.leave_last_call,
        "probe": referee.probe,
        "check_last_call": runner.check_last_call,
        "job_memory": runner.job_memory,
    }
    for line in channel.makefile("rb"):
        request = json.loads(line)
        try:
            with imports.verified(request["step"]):
                reply = {"result": steps[request["step"]](**request["arguments"])}
        except UsageError as error:
            reply = {"usage": str(error)}
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it becomes the cell's row
            failure = faults.diagnose(error, runner.adapter)
            reply = {"failure": [failure.status, failure.reason]}
        channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    # Both write the stack to the log, where the driver finds the user's line.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=True)
    connection = socket.socket(fileno=int(sys.argv.pop()))
    connection.set_inheritable(False)
    serve(connection)
