"""Where a sidecar is, and how to be let in."""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import grpc

from .messages import WIRE, Decision


@dataclass(frozen=True)
class Sidecar:
    address: str = "127.0.0.1:50051"
    token: str = field(default_factory=lambda: os.environ.get("DUPLEXD_TOKEN", ""), repr=False)
    tls: grpc.ChannelCredentials | None = None
    """Such as `grpc.ssl_channel_credentials()`."""

    def channel(self) -> grpc.aio.Channel:
        # A connection of its own for each call lets a pool's Service balance calls. Pings find a peer that vanished.
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.keepalive_time_ms", 5000),
            ("grpc.http2.ping_timeout_ms", 5000),
        ]
        if self.tls:
            return grpc.aio.secure_channel(self.address, self.tls, options)
        return grpc.aio.insecure_channel(self.address, options)

    def metadata(self) -> Any:
        return [("authorization", f"Bearer {self.token.strip()}")] if self.token else []

    async def subscribe(self, call_id: str = "", *, events_only: bool = False) -> AsyncIterator[Decision]:
        """The decisions of one call, or of all. Losing some, by falling far behind, is a `ConnectionError`."""
        request, response = WIRE["SubscribeRequest"], WIRE["SubscribeResponse"]
        async with self.channel() as channel:
            method = channel.unary_stream("/duplex.v1.Duplex/Subscribe", request.SerializeToString, response.FromString)
            async for item in method(request(call_id=call_id, events_only=events_only), metadata=self.metadata()):
                if item.HasField("gap"):
                    raise ConnectionError(f"this subscriber fell behind, and lost {item.gap.lost} decisions")
                if item.HasField("decision"):
                    yield Decision.read(item.decision)
