"""The manual's examples run, and its relative links resolve."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "python")])
def test_python_examples_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(find_code_blocks(page, "python")))
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page].read_text())
    assert not [target for target in targets if not (PAGES[page].parent / target).exists()]
