from msgspec.structs import replace

from models.judges.precedents import Precedent
from tests.support import make_post, make_resources
from workers.registry.precedents import store_precedents, stored_precedents


def test_adding_a_post_again_corrects_it_although_its_id_has_changed(tmp_path):
    kv, post = make_resources(state=tmp_path).kv, make_post("sooooo good #GoodMorning")
    store_precedents(kv, [replace(Precedent.of(post, ["rude"]), id="of-an-earlier-release")])
    store_precedents(kv, [Precedent.of(post, [])])
    assert [each.labels for each in stored_precedents(kv).values()] == [()]
