"""Pass messages between two processes, with their arrays in shared memory.

A pipe alone would take several milliseconds for a 1080p frame, all in the one process that feeds the device.
"""

import pickle
from multiprocessing.connection import Connection
from typing import Any

MAILBOX_BYTES = 72 << 20  # a 24-megapixel RGB photo; only the pages in use take memory
_ALIGNMENT = 64


class SharedMemoryPipe:
    """One end of a strict dialogue: received arrays are valid only until the other end sends again."""

    def __init__(self, connection: Connection, outbox: memoryview, inbox: memoryview) -> None:
        self.connection = connection
        self._outbox = outbox
        self._inbox = inbox

    def send(self, message: Any) -> None:
        spans: list[slice] = []

        def goes_by_pipe(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            start = -(-spans[-1].stop // _ALIGNMENT) * _ALIGNMENT if spans else 0
            if start + len(data) > len(self._outbox):
                return True
            spans.append(slice(start, start + len(data)))
            self._outbox[spans[-1]] = data
            return False

        pickled = pickle.dumps(message, protocol=5, buffer_callback=goes_by_pipe)
        self.connection.send((pickled, spans))

    def receive(self) -> Any:
        pickled, spans = self.connection.recv()
        return pickle.loads(pickled, buffers=[self._inbox[span] for span in spans])
