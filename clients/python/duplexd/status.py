"""Why a stream failed.

When a write meets the end of its stream, grpcio sets a placeholder status that names no cause, before or after the real
one (grpc/grpc#36066). So each status is read at the moment that it is set.
"""

import asyncio
from contextlib import suppress
from typing import Any

import grpc

PLACEHOLDER = "Internal error from Core"
REAL_STATUS_WAIT_S = 1


class Status:
    def __init__(self, stream: Any) -> None:
        self._real: asyncio.Future[grpc.aio.AioRpcError] = asyncio.get_running_loop().create_future()
        stream.add_done_callback(self._read)

    def _read(self, stream: Any) -> None:
        # A task would run too late. On a stream that is over, this coroutine finishes in one step.
        raise_status = stream.wait_for_connection()
        try:
            raise_status.send(None)
        except grpc.aio.AioRpcError as error:
            if error.details() != PLACEHOLDER and not self._real.done():
                self._real.set_result(error)
        except (StopIteration, asyncio.CancelledError):
            pass
        finally:
            raise_status.close()

    async def cause(self, error: grpc.aio.AioRpcError) -> grpc.aio.AioRpcError:
        """The error itself, or the one that it stands in for."""
        if error.details() == PLACEHOLDER:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._real, REAL_STATUS_WAIT_S)
        return error
