"""`skysieve` with the mistake that the checker must catch: commits come before outputs."""

from streams.bus import Position
from tests.chaos import stand_ins
from workers.runtime.loop import Worker


async def commit_first(worker, subscription, records, *_):
    await subscription.commit({record.partition: Position(record.offset + 1) for record in records})
    await worker._deliver(records)


if __name__ == "__main__":
    assert Worker._attempt  # If it were renamed, nothing would be patched.
    Worker._attempt = commit_first
    stand_ins.main()
