"""Posts that make up a group."""

import time

from msgspec.structs import replace

from tests.labeling import network_post
from tests.vectors import vector

ADVERT = "Best prices on handmade candles, order today"


def copies(count, text=ADVERT, every_s=5, **fields):
    start = time.time() - count * every_s
    return [
        replace(
            network_post(f"copy{n}", **fields), text=text, seen_at=start + n * every_s, embedding=vector(text)
        )
        for n in range(count)
    ]


def pile_on(count, risk=0.3):
    target, posts = network_post("target").uri, []
    for n, post in enumerate(copies(count)):
        did = f"did:plc:{'klmnopqrst'[n // 10] * 12}{'abcdefghij'[n % 10] * 12}"
        uri = post.uri.replace(post.did, did)
        posts.append(replace(post, uri=uri, did=did, text=f"Log off already ({n})", parent=target, risk=risk))
    return posts
