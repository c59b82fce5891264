"""Turns a memory snapshot of PyTorch's into a trace for `mtpool replay`."""

import gzip
import io
import json
import pickle
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn


class SnapshotError(Exception):
    pass


class _PlainDataUnpickler(pickle.Unpickler):
    """Refuses to load any class or function, so that a pickle cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise SnapshotError(f"it asks for the code {module}.{name}, and a snapshot is plain data")


@dataclass(frozen=True)
class Event:
    is_alloc: bool
    address: int
    size: int
    stream: int


def load(path: Path) -> dict[str, Any]:
    """Reads a snapshot from a pickle or JSON file, which may be compressed with gzip."""
    data = path.read_bytes()
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        is_json = b"{" in data[:64].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
        snapshot = json.loads(data) if is_json else _PlainDataUnpickler(io.BytesIO(data)).load()
    except SnapshotError:
        raise
    except (EOFError, zlib.error) as error:
        raise SnapshotError("it is empty or cut off") from error
    except Exception as error:  # unpickling can raise any exception
        raise SnapshotError(f"it is neither a whole pickle nor JSON ({error})") from error
    if not isinstance(snapshot, dict) or not isinstance(snapshot.get("device_traces"), list):
        raise SnapshotError("it has no device_traces, so it is not from _dump_snapshot()")
    return snapshot


def _number(record: Any, key: str, default: int | None = None) -> int:
    value = record.get(key, default) if isinstance(record, dict) else None
    if type(value) is not int or not -(2**63) <= value < 2**64:
        raise SnapshotError(f"an entry has no number as its {key}: {record!r:.200}")
    return value % 2**64


def _records(holder: Any, key: str) -> list[dict[str, Any]]:
    records = holder.get(key, [])
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise SnapshotError(f"its {key} are no list of entries")
    return records


def _segments(snapshot: dict[str, Any], device: int) -> list[dict[str, Any]]:
    return [s for s in _records(snapshot, "segments") if _number(s, "device", 0) == device]


def _live_at_end(snapshot: dict[str, Any], device: int) -> Iterator[Event]:
    for segment in _segments(snapshot, device):
        address = _number(segment, "address")
        for block in _records(segment, "blocks"):
            size = _number(block, "size")
            if block.get("state") == "active_allocated":
                requested = _number(block, "requested_size", size) or size
                yield Event(True, address, requested, _number(segment, "stream", 0))
            address += size


def _history(snapshot: dict[str, Any], device: int) -> list[dict[str, Any]]:
    return _records({"device_traces": snapshot["device_traces"][device]}, "device_traces")


def _recorded_events(history: list[dict[str, Any]]) -> Iterator[Event]:
    """Yields the allocations and frees in a history.

    A block that other streams used is free only at free_completed, so that action is preferred.
    It may be missing, because skip_actions can filter it out.
    """
    actions = [entry.get("action") for entry in history]
    free = next((a for a in ("free_completed", "free_requested") if a in actions), "free")
    for entry, action in zip(history, actions, strict=True):
        if action in ("alloc", free):
            address, size = _number(entry, "addr"), _number(entry, "size")
            yield Event(action == "alloc", address, size, _number(entry, "stream", 0))


def choose_device(snapshot: dict[str, Any], wanted: int | None) -> int:
    """Returns the wanted device or, by default, the device with the longest history."""
    lengths = [len(_history(snapshot, device)) for device in range(len(snapshot["device_traces"]))]
    if not any(lengths):
        raise SnapshotError(
            "it has no history: call torch.cuda.memory._record_memory_history() before the work"
        )
    if wanted is None:
        return lengths.index(max(lengths))
    if not 0 <= wanted < len(lengths) or not lengths[wanted]:
        others = ", ".join(str(device) for device, length in enumerate(lengths) if length)
        raise SnapshotError(f"it has no history of device {wanted}, only of {others}")
    return wanted


def events_of(snapshot: dict[str, Any], device: int) -> list[Event]:
    """Returns a device's events, preceded by allocations for blocks that predate the history.

    Recording may have started late or dropped its oldest entries. The earlier blocks are those
    that the history frees without allocating, and the live blocks that it never mentions.
    """
    recorded = list(_recorded_events(_history(snapshot, device)))
    first_mentions = {event.address: event for event in reversed(recorded)}
    earlier = [e for e in _live_at_end(snapshot, device) if e.address not in first_mentions]
    earlier += [
        Event(True, e.address, e.size, e.stream) for e in first_mentions.values() if not e.is_alloc
    ]
    return sorted(earlier, key=lambda event: event.address) + recorded


def peak_reserved(snapshot: dict[str, Any], device: int) -> int:
    """Returns the original allocator's peak, by undoing the history from the final state."""
    peak = held = sum(_number(segment, "total_size") for segment in _segments(snapshot, device))
    for entry in reversed(_history(snapshot, device)):
        if entry.get("action") in ("segment_alloc", "segment_map"):
            held -= _number(entry, "size")
        elif entry.get("action") in ("segment_free", "segment_unmap"):
            held += _number(entry, "size")
        peak = max(peak, held)
    return peak


def trace_lines(events: list[Event]) -> Iterator[str]:
    yield "# mtpool trace, version 1\n"
    streams: dict[int, int] = {}
    live: dict[int, tuple[int, int]] = {}
    for number, event in enumerate(events, 1):
        # An allocation at the same address also ends a block whose free was not recorded.
        if ended := live.pop(event.address, None):
            yield f"f {ended[0]} s={ended[1]}\n"
        if event.is_alloc:
            stream = streams.setdefault(event.stream, len(streams) + 1)
            live[event.address] = (number, stream)
            yield f"a {number} {event.size} s={stream}\n"
