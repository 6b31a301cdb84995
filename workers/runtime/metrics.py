"""The one catalogue of metrics. The docs' table is made from it."""

from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 1800)

EVENTS_IN = Counter("skysieve_events_in", "Events that a pool has finished.", ["pool"])
EVENTS_OUT = Counter("skysieve_events_out", "Events that a pool has sent.", ["pool", "topic"])
BATCH_SECONDS = Histogram(
    "skysieve_batch_seconds",
    "Time to process a batch and have its outputs acknowledged. Its sum's rate is how busy a replica is.",
    ["pool"],
    buckets=SECONDS,
)
LAG = Gauge(
    "skysieve_lag_events", "Events waiting for a pool. Each of its replicas reports the whole.", ["pool"]
)
READY = Gauge("skysieve_ready", "1 while a pool's loop works, 0 while it loads or waits.", ["pool"])
SILENCE = Gauge("skysieve_silence_seconds", "Time since a pool's loop last came round.", ["pool"])
OUTAGES = Counter("skysieve_outages", "Times that a pool waited for a dependency.", ["pool"])
LOST = Counter(
    "skysieve_lost_events",
    "Events that expired unread on a topic or, at most, at a source."
    " For `backlog`, posts whose media was dropped.",
    ["pool"],
)
SOURCE_DELAY = Gauge("skysieve_source_delay_seconds", "Age of the newest event from a source.", ["source"])
DECISIONS = Counter("skysieve_decisions", "Decisions made.", ["verdict", "stage"])
POST_SECONDS = Histogram(
    "skysieve_post_seconds",
    "From a post's arrival until its decision is on the bus. `kind` is `text` or `media`.",
    ["kind"],
    buckets=SECONDS,
)
DEAD_LETTERS = Gauge("skysieve_dead_letters", "Dead letters kept. Each ledger replica reports the whole.")
SHED = Gauge("skysieve_shed", "1 while a load is shed.", ["load"])

LABELER_MODE = Gauge("skysieve_labeler_mode", "1 for the labeler's: `shadow`, `own` or `ozone`.", ["mode"])
LABELS_PUBLISHED = Counter("skysieve_labels_published", "Labels and negations that the labeler has sent.")
LABELS_WAITING = Gauge("skysieve_labels_waiting", "Labels of a value, or `negations`, not yet sent.", ["val"])
LABEL_WAIT = Gauge("skysieve_label_wait_seconds", "How long the oldest of those has waited.", ["val"])
LABEL_BUDGET = Gauge(
    "skysieve_label_budget_used_ratio", "Share used of the `hour`'s or the `day`'s budget.", ["span"]
)
BREAKER = Gauge("skysieve_breaker_holding", "1 for each value that the breaker holds.", ["val"])
SUBSCRIBERS = Gauge("skysieve_label_subscribers", "Open subscriptions to the labeler.")
APPEALS = Gauge("skysieve_open_appeals", "Appeals that wait for a person.")

CATALOGUE = [value for value in list(globals().values()) if isinstance(value, Counter | Gauge | Histogram)]


def set_all(gauge: Gauge, values: Mapping[str, float]) -> None:
    """Give a gauge of one label these values. Those that it had before fall to zero."""
    earlier = {
        label: 0.0 for family in gauge.collect() for s in family.samples for label in s.labels.values()
    }
    for label, value in {**earlier, **values}.items():
        gauge.labels(label).set(value)
