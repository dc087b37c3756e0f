"""A worker process's loop."""

from multiprocessing.connection import Connection

from gradmark.protocol import Fork, encode_error, encode_result
from gradmark.worker import faults, forking
from gradmark.worker.responder import Responder


def serve(connection: Connection) -> None:
    """Answer requests until the driver hangs up."""
    responder = Responder()
    while True:
        try:
            request = connection.recv()
        except (EOFError, ConnectionError):
            return
        if isinstance(request, Fork):
            connection = _fork(connection, request)
        else:
            connection.send_bytes(responder.reply(request))


def _fork(connection: Connection, request: Fork) -> Connection:
    """Returns in both processes, with the connection that each is to serve."""
    try:
        pid, childs = forking.fork(connection, request.setup)
    except OSError as error:
        connection.send_bytes(encode_error(faults.diagnose(error)))
        return connection
    if pid == 0:
        connection.close()
        return childs
    childs.close()
    connection.send_bytes(encode_result(pid))
    return connection
