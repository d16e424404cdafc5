"""Puts the gRPC contract in the wheel as descriptors. Generated code would tie users to one protobuf."""

import tempfile
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Descriptors(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        protos, out = Path(self.root).parents[1] / "proto", f"{self.folder.name}/duplex.binpb"
        if protoc.main(["protoc", f"-I{protos}", f"-o{out}", "duplex/v1/duplex.proto"]):
            raise RuntimeError(f"cannot compile {protos}: build from a checkout of the whole repository")
        build_data["force_include"][out] = "duplexd/duplex.binpb"
