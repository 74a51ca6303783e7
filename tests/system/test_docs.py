import re
import runpy

import pytest

from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def test_the_settings_page_matches_the_config():
    script = runpy.run_path(str(REPOSITORY / "scripts/settings_page.py"))
    assert script["PAGE"].read_text() == script["render"](), "run: python scripts/settings_page.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_scripts_exist(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text)]
    scripts = [REPOSITORY / name for name in re.findall(r"\b(?:benchmarks|examples|scripts)/\w+\.py", text)]
    assert [path for path in links + scripts if not path.exists()] == []
