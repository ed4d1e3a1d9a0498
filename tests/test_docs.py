"""Every code block of the manual, and every example, runs."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import pacbayes_jax as pb

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")


@pytest.mark.parametrize("page", PAGES)
def test_the_code_blocks_of_a_page_run_in_order(page):
    Path("page.py").write_text("\n".join(PAGES[page]), "utf-8")
    assert any(not name.startswith("__") for name in runpy.run_path("page.py"))


def test_the_new_family_of_the_manual_has_the_right_value():
    Path("page.py").write_text("\n".join(PAGES["comparators.md"]), "utf-8")
    binomial = runpy.run_path("page.py")["Binomial"](2.0)
    assert binomial(0.1, 0.2) == pytest.approx(2 * 0.03669, rel=1e-4)


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#\s]+\.\w+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(("name", "claims"), [("digits", 2), ("regression", 2)])
def test_examples_that_certify(name, claims, monkeypatch, capsys):
    run_example(name, monkeypatch)
    printed = capsys.readouterr().out
    assert printed.count("With probability at least 95%") == claims
    assert "VACUOUS" not in printed


def test_the_trained_model_example(monkeypatch, capsys):
    run_example("trained_model", monkeypatch, "--out", ".")
    assert "VACUOUS" not in capsys.readouterr().out
    assert pb.Certificate.load("certificate.json").risk_bound < 0.15


@pytest.mark.parametrize("name", ["paper_figures", "compare_comparators"])
def test_examples_that_draw(name, monkeypatch):
    run_example(name, monkeypatch, "--out", ".")
    assert list(Path().glob("*.png"))


def test_importing_is_quiet_and_starts_nothing():
    program = (
        "import json, sys, jax; flags = dict(jax.config.values); import pacbayes_jax; "
        "same = flags.items() <= jax.config.values.items(); "
        "jax.config.update('jax_num_cpu_devices', 3); "  # Which fails once a backend has started.
        "print(json.dumps([same, 'flax.nnx' in sys.modules, 'matplotlib' in sys.modules]))"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert (json.loads(run.stdout), run.stderr) == ([True, False, False], "")
