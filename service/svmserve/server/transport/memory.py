"""One account of the memory that requests and unread answers hold, whichever port they came by."""

from svmcore.errors import TooLargeError
from svmserve.server.settings import Settings
from svmserve.wire.errors import BusyError

TINY_BYTES = 2**11
"""A request of this size is not worth weighing: the limits on connections and calls bound its memory."""
SMALL_BYTES = 2**16
"""A request or an answer of this size may use the reserve, which larger ones cannot fill."""
_LARGEST_MESSAGES = 16
_SCARCE_SHARE = 0.25
_BASE_BYTES, _RESERVE_BYTES = 64 * 2**20, 32 * 2**20


def over_the_limit(field: str, settings: Settings) -> TooLargeError:
    most = f"{settings.max_message_mib} MiB, the server's --max-message-mib"
    return TooLargeError(f"{field}: it has over {most}; send fewer rows at once")


class Memory:
    """Lives on the event loop."""

    def __init__(self, settings: Settings) -> None:
        self.most_bytes = _LARGEST_MESSAGES * settings.max_message_bytes + _BASE_BYTES
        self.held_bytes = 0

    @property
    def scarce(self) -> bool:
        """Whether a large request may soon need what slow readers hold."""
        return self.held_bytes > _SCARCE_SHARE * self.most_bytes


class Hold:
    """One call's part of the memory. Whoever makes one must release it."""

    __slots__ = ("_memory", "byte_count")

    def __init__(self, memory: Memory) -> None:
        self._memory, self.byte_count = memory, 0

    def resize(self, byte_count: int, *, wire_bytes: int) -> None:
        """Hold `byte_count` for a request or an answer that travels as `wire_bytes`, or refuse to."""
        memory, growth = self._memory, byte_count - self.byte_count
        if byte_count > memory.most_bytes:
            raise TooLargeError(
                f"request: its values would take {byte_count >> 20:,} MiB of memory, and the server's "
                f"--max-message-mib allows {memory.most_bytes >> 20:,}; send fewer rows at once"
            )
        most = memory.most_bytes + (_RESERVE_BYTES if wire_bytes <= SMALL_BYTES else 0)
        if growth > 0 and memory.held_bytes + growth > most:
            raise BusyError("the server holds too many large requests; retry after a pause")
        memory.held_bytes += growth
        self.byte_count = byte_count

    def release(self) -> None:
        self._memory.held_bytes -= self.byte_count
        self.byte_count = 0
