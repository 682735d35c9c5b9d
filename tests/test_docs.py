"""Each page's examples run in order, as one script, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import simlog

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), ROOT / "struct/README.md"]
BLOCK = re.compile(r"(<!-- not run: .+ -->\n+)?^```(\w*)\n((?:.*\n)*?)```", re.MULTILINE)
# `simlog view` serves until Ctrl-C. It must first answer at the URL that it prints.
SERVE = r"""
def serve(command):
    import re, shlex, subprocess, urllib.request

    arguments = [*shlex.split(command, comments=True), "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            direct = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
            assert b"<title>" in urllib.request.build_opener(*direct).open(url).read()
        finally:
            server.terminate()
"""


def script(page):
    parts = []
    for skipped, language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python" and not skipped:
            parts.append(code)
        elif language == "console" and not skipped:
            for command in re.findall(r"^\$ (simlog .*)", code.replace("\\\n", ""), re.MULTILINE):
                if command.split()[1] == "view":
                    parts.append(f"{SERVE}\nif __name__ == '__main__':\n    serve({command!r})\n")
                    continue
                # `diff` and `verify` answer 1 for what they find.
                allowed = (0, 1) if command.split()[1] in ("diff", "verify") else (0,)
                run = f"__import__('subprocess').call({command!r}, shell=True)"
                parts.append(f"assert __name__ != '__main__' or {run} in {allowed}, {command!r}\n")
    return "\n".join(parts)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=name)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text(script(page), "utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    launch = [sys.executable, ROOT / "tests/stress/launch.py", "mpiexec", "-n", "2"]
    result = subprocess.run(
        [*launch * ("import MPI" in script(page)), sys.executable, "example.py"],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_changelog_and_the_citation_name_this_version():
    assert f"\n## {simlog.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert f"\nversion: {simlog.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
