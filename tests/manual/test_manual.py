"""The check fails when it should."""

import shutil
import subprocess

import architecture
import commands
import headline
import main
import pages
import pytest

import examples

LISTED = '[[group]]\nreason = "long"\ncommands = ["README.md#title: cargo"]'


def problems(folder, text, listed="group = []"):
    (folder / "README.md").write_text(f"# Title\n\n{text}\n")
    return "\n".join(main.check_text(pages.read_all(folder), commands.NotRun(listed), None))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("[a](gone.md)", "README.md:3: gone.md leads to no file"),
        ("[a](#titles)", "#titles leads to no heading"),
        ("## Title", "two headings"),
        ("```\nls\n```", "nothing covers a block of no language"),
        ("```bash\nls\n```", "nothing covers a block of bash"),
        ("    ls", "nothing covers a block of no language"),
        ("```asm unused.S\nnop\n```", "nothing covers a block of asm"),
        ("```toml\nkey =\n```", "README.md:3:"),
        ("`store/src/gone.rs`", "there is no store/src/gone.rs"),
        ("`TILEFEED_GONE`", "nothing reads TILEFEED_GONE"),
        ("`Store::gone`", "Store::gone is not in"),
        ("`.ci/manual gone`", "manual does not know gone"),
    ],
)
def test_faults_of_the_text(tmp_path, text, wanted):
    assert wanted in problems(tmp_path, text)


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("cargo test -p gone", "there is no package gone"),
        ("cargo bench --bench gone", "there is no bench gone"),
        ("cargo build --features cuda,gone", "there is no feature gone"),
        ("cargo bench --bench disk -- --no-such-flag", "no-such-flag is nowhere"),
        ("cargo test --test store no_such_test_at_all", "no_such_test_at_all is nowhere"),
        ("cargo build && gone", "gone is neither run nor known"),
        ("ls", "no command fits README.md#title: cargo"),
    ],
)
def test_faults_of_listed_commands(tmp_path, command, wanted):
    assert wanted in problems(tmp_path, f"```sh\n{command}\n```", LISTED)


@pytest.mark.parametrize(
    ("block", "is_sound"),
    [
        ("sh\nexport A=1 # a comment\ntest $A = \\\n  1", True),
        ("sh\nfalse && true\ntrue", False),
        ("sh\nfalse | cat", False),
        ("console\n$ echo a\na", True),
        ("console\n$ echo a\nb", False),
    ],
)
def test_a_script_fails_with_any_of_its_commands(tmp_path, block, is_sound):
    (tmp_path / "page.md").write_text(f"# Title\n\n```{block}\n```\n")
    page = pages.read(tmp_path / "page.md")
    script = examples.script(page, commands.NotRun("group = []"), tmp_path)
    assert (subprocess.run(["bash", "-c", script]).returncode == 0) == is_sound


def test_a_sound_page_passes_and_every_page_is_listed(tmp_path):
    text = "[a](#title) `Store::open`\n```sh\ncargo test --test store\n```"
    assert problems(tmp_path, text, LISTED) == ""
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/new.md").write_text("# New\n")
    assert problems(tmp_path, text, LISTED) == "README.md does not list new.md"


@pytest.mark.parametrize(
    ("file", "old", "new", "wanted"),
    [
        ("README.md", "** times", "1** times", "is not one of docs/performance.md"),
        ("docs/performance.md", "** times", "123** times", "is not in #"),
        ("docs/performance.md", "| At least ", "| At least 99", "Yes does not follow"),
        ("docs/architecture.md", "| `compute` |\n", "| |\n", "gpu depends on compute"),
        ("docs/chart.svg", "×", "1×", "is stale"),
    ],
)
def test_tables_that_disagree_with_their_sources(tmp_path, file, old, new, wanted):
    shutil.copytree(pages.ROOT / "docs", tmp_path / "docs")
    shutil.copy(pages.ROOT / "README.md", tmp_path)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert wanted in "\n".join([*architecture.check(tmp_path), *headline.check(tmp_path)])
