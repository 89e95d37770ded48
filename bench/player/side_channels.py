"""The two side channels that the player uses: environment parameters in, statistics out."""

import struct
import uuid

PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATISTICS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
HEADER = struct.Struct("<16si")  # A message's channel, and the size of its body.
CONSTANT = 0
AVERAGE = 0


def read_parameters(data: bytes, parameters: dict[str, float]) -> None:
    """Stores the environment parameters among these messages, and ignores every other channel."""
    while data:
        channel, size = HEADER.unpack_from(data)
        end = HEADER.size + size
        if channel == PARAMETERS:
            name, value = parameter(data[HEADER.size : end])
            parameters[name] = value
        data = data[end:]


def parameter(body: bytes) -> tuple[str, float]:
    """Returns a parameter's name and value. A sampler stands for its first number."""
    (length,) = struct.unpack_from("<i", body)
    name = body[4 : 4 + length].decode()
    (kind,) = struct.unpack_from("<i", body, 4 + length)
    offset = 8 + length
    if kind != CONSTANT:
        offset += 8  # A sampler begins with its seed and its type.
    (value,) = struct.unpack_from("<f", body, offset)
    return name, value


def statistic(key: str, value: float) -> bytes:
    """Returns the message that `StatsRecorder.Add` sends."""
    name = key.encode()
    body = struct.pack("<i", len(name)) + name + struct.pack("<fi", value, AVERAGE)
    return HEADER.pack(STATISTICS, len(body)) + body
