"""The actor pool's reader for posts whose pictures the judge looks at."""

from workers.pools import actor
from workers.resources import Resources


def build(resources: Resources) -> actor.ActorStage:
    return actor.build(resources, batch_size=32)  # A batch holds all of its pictures in memory.
