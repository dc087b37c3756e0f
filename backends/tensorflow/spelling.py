"""How a user of TensorFlow writes a change. This file does not import it."""

from typing import final

from gradmark.backends.spelling import Spelling


@final
class TensorflowSpelling(Spelling):
    sets_threads_first = True

    def threads(self, count: int) -> str:
        return f'os.environ["TF_NUM_INTRAOP_THREADS"] = "{count}"'
