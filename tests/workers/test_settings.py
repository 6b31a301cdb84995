import pytest

from streams.errors import Misconfigured
from tests.support import make_resources
from workers.settings import load_settings


def test_an_option_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "skysieve.toml"
    config.write_text('\ufeffkafka = "file:1"\r\nsample = 0.1\r\nArchive-Days = 3\r\n')
    monkeypatch.setenv("SKYSIEVE_KAFKA", "variable:1")
    monkeypatch.setenv("SKYSIEVE_SAMPLE", "0.2")
    monkeypatch.setenv("SKYSIEVE_LANGS", "en, pt")
    settings = load_settings(config, kafka="option:1", state=None)
    assert (settings.kafka, settings.sample, settings.archive_days) == ("option:1", 0.2, 3)
    assert settings.langs == ("en", "pt")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("smaple = 1", "smaple"),
        ("sample = 2", "sample"),
        ("sample =", "line 1"),
        ("[kafka]\nhost = 1", "kafka"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, content, named):
    (tmp_path / "c.toml").write_text(content + "\n")
    with pytest.raises(Misconfigured, match=named):
        load_settings(tmp_path / "c.toml")


def test_a_mistyped_variable_is_an_error(monkeypatch):
    monkeypatch.setenv("SKYSIEVE_KAKFA", "x")
    with pytest.raises(Misconfigured, match="SKYSIEVE_KAKFA"):
        load_settings()


@pytest.mark.parametrize(
    ("setting", "value"),
    [("kafka", "host:90x2"), ("blobs", "/data/blobs"), ("database", "postgresql://host:x/db")],
)
def test_a_malformed_address_is_named(tmp_path, setting, value):
    with pytest.raises(Misconfigured, match=f"setting {setting}"):
        getattr(make_resources(state=tmp_path, **{setting: value}), setting)


def test_a_choice_may_be_in_any_letter_case():
    settings = load_settings(judge="Lite", profile="CPU ", detail="Full")
    assert (settings.judge, settings.profile, settings.detail) == ("lite", "cpu", "full")


@pytest.mark.parametrize("value", ["", "\n"])
def test_an_empty_list_of_members_does_not_mean_the_whole_network(monkeypatch, value):
    monkeypatch.setenv("SKYSIEVE_MEMBERS", value)
    with pytest.raises(Misconfigured, match="SKYSIEVE_MEMBERS is empty"):
        load_settings()


def test_members_may_be_a_file_as_a_spreadsheet_saves_it(tmp_path, monkeypatch):
    file = tmp_path / "our members.csv"
    monkeypatch.setenv("SKYSIEVE_MEMBERS", str(file))
    file.write_bytes(b"\xef\xbb\xbfName;DID\r\nAl;did:plc:al\r\n\r\nBo;did:web:bo.example\r\n")
    assert load_settings().members == ("did:plc:al", "did:web:bo.example")
    file.write_text("")
    with pytest.raises(Misconfigured, match=r"setting members: .*members\.csv has no entries"):
        load_settings()
