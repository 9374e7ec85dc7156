import importlib
import inspect
import re

import pytest
from conftest import ROOT, run

import understudy_cli
from understudy.recipes import RECIPES

HELP_FOR_EACH_VERB = """
import sys
sys.path.insert(0, sys.argv[1])
import understudy_cli
for verb in understudy_cli.VERBS:
    sys.argv = ["understudy", verb, "--help"]
    try:
        understudy_cli.main()
    except SystemExit as stop:
        assert stop.code == 0
assert not {"keras", "tensorflow"} & set(sys.modules)
"""


def test_every_verb_answers_help_without_keras(tmp_path):
    (script := tmp_path / "helps.py").write_text(HELP_FOR_EACH_VERB)
    out, _ = run(script, ROOT)
    assert all(f"usage: understudy {verb}" in out for verb in understudy_cli.VERBS)
    assert all(f"--learning-rate={recipe.learning_rate}" in out for recipe in RECIPES.values())


@pytest.mark.parametrize("script", [script for script, _ in understudy_cli.VERBS.values()])
def test_a_notebook_can_show_each_signature(script):
    functions = inspect.getmembers(importlib.import_module(script), inspect.isfunction)
    assert "main" in {name: inspect.signature(function) for name, function in functions}


@pytest.mark.parametrize("script", [script for script, _ in understudy_cli.VERBS.values()])
def test_the_package_never_imports_a_script(script):
    for path in (ROOT / "understudy").rglob("*.py"):
        assert not re.search(rf"^\s*(import|from) {script}\b", path.read_text(encoding="utf-8"), re.MULTILINE)
