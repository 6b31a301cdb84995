import re
import shlex

import pytest
import typer

from docs.generate import generated
from models.policy import load_policy
from tests.support import ROOT
from workers.cli import app
from workers.settings import PREFIX, Settings, load_settings

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("models/**/README.md")]
CODE_BLOCK = re.compile(r"^```(\w*).*?\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = typer.main.get_command(app)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code_in(page):
    """Each line of its shell blocks, and each span of inline code."""
    text = page.read_text()
    blocks = [code for language, code in CODE_BLOCK.findall(text) if language == "sh"]
    spans = re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", text))
    return [*"".join(blocks).splitlines(), *(" ".join(span.split()) for span in spans)]


def mistakes_in(line):
    """The subcommands and options that a `skysieve` command line names, but that do not exist."""
    command, mistakes = COMMAND, []
    for word in shlex.split(line):
        if word.startswith("--"):
            options = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
            mistakes += [] if word in {*options, "--help"} else [word]
        elif hasattr(command, "commands"):
            if word not in command.commands:
                return [word]
            command = command.commands[word]
    return mistakes


def test_the_generated_docs_are_current():
    stale = [path.name for path, content in generated().items() if path.read_text() != content]
    assert stale == [], "run `make docs`"


def test_links_lead_to_a_page_and_a_heading():
    links = [
        (page, page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_pages_that_code_and_manifests_name_exist():
    folders = ("streams", "models", "workers", "deploy", "benchmarks")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.*")]
    texts = [file.read_text() for file in files if file.suffix in (".py", ".yaml", ".toml")]
    named = {page for text in texts for page in re.findall(r"docs/\w+\.md", text)}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_command_and_option_exists():
    assert mistakes_in("labeler serve --port 1 --publish --loud") == ["--loud"]
    assert mistakes_in("labeler shout") == ["shout"]
    lines = [
        line
        for page in PAGES
        for code in code_in(page)
        for line in re.findall(r"(?:^|(?<=[ (]))(?<!namespace )skysieve ([a-z][^#|;&>)]*)", code)
    ]
    assert len(lines) > 50
    assert {line: found for line in lines if (found := mistakes_in(line))} == {}


def test_every_variable_is_a_setting():
    named = {name.lower() for page in PAGES for name in re.findall(rf"{PREFIX}(\w+)", page.read_text())}
    assert {"kafka"} < named <= {*Settings.model_fields, "config"}


def test_every_make_target_and_benchmark_exists():
    code = "\n".join(line for page in PAGES if page.name != "CHANGELOG.md" for line in code_in(page))
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert (
        {"demo"} < set(re.findall(r"\bmake ([\w-]+)(?= *(?:$|[#&A-Z]))", code, re.MULTILINE)) <= set(targets)
    )
    paths = [ROOT / module.replace(".", "/") for module in re.findall(r"python -m (\w+\.[a-z][\w.]+)", code)]
    assert paths
    assert [path for path in paths if not (path.is_dir() or path.with_suffix(".py").exists())] == []


@pytest.mark.parametrize("name", ["community", "media", "network", "policy"])
def test_the_toml_examples_load(name, tmp_path):
    page = (ROOT / f"docs/{name}.md").read_text()
    examples = [code for language, code in CODE_BLOCK.findall(page) if language == "toml"]
    assert examples
    for example in examples:
        (file := tmp_path / "example.toml").write_text(example)
        assert load_policy(file) if example.startswith("extends") else load_settings(file)
