import json
import pickle
import subprocess
import sys
import textwrap
import types

import attrs
import pytest

import invopt_framework as invopt
from invopt_framework.planning.registry import Registry, registry
from tests.installing import HEADER, install, run

LOSS = """
@attrs.frozen
class Twice:
    factor: "Factor" = 2.0

    def residuals(self, context, residuals):
        return self.factor * (residuals**2).sum(axis=1), self.factor

Factor = float
"""


def hook(given='invopt.Component("twice", Twice)', name="invopt_losses"):
    return f"{LOSS}\n@invopt.hookimpl\ndef {name}():\n    yield {given}\n"


BROKEN = {
    "import": ("import no_such_solver", "No module named 'no_such_solver'"),
    "syntax": ("def (", "SyntaxError"),
    "exit": ("import sys; sys.exit(3)", "sys.exit(3)"),
    "misspelt": (hook(name="invopt_loses"), "'invopt_loses'; did you mean 'invopt_losses'"),
    "no_prefix": (hook(name="losses"), "did you mean 'invopt_losses'"),
    "unmarked": (hook().replace("@invopt.hookimpl", ""), "lacks the decorator @invopt.hookimpl"),
    "no_hooks": (LOSS, "it has no hooks"),
    "arguments": (hook().replace("losses()", "losses(register)"), "a hook takes no arguments"),
    "raises": (hook("1 / 0"), "invopt_losses failed: ZeroDivisionError"),
    "returns_none": (hook().replace("yield ", ""), "it returned None"),
    "rubbish": (hook("Twice"), "not invopt.Component(name, class)"),
    "instance": (hook('invopt.Component("twice", Twice())'), "must be given as a class"),
    "bad_name": (hook('invopt.Component("auto", Twice)'), "needs a name"),
    "unhashable_name": (hook("invopt.Component([], Twice)"), "needs a name"),
    "wrong_kind": (hook(name="invopt_backends"), "backend 'twice' needs the method open"),
    "undeclared": (hook().replace("def residuals", "def terms"), "attribute `requires`"),
    "dataclass": (
        "import dataclasses" + hook().replace("attrs.frozen", "dataclasses.dataclass"),
        "needs the decorator @attrs.frozen",
    ),
    "clash": (hook('invopt.Component("squared", Twice)'), "both invopt-framework (invopt_plugins"),
    "newer": ("invopt_api_version = 99" + hook(), "upgrade invopt-framework"),
    "older": ("invopt_api_version = 0" + hook(), "upgrade the plugin"),
    "no_version": ("invopt_api_version = '1.0'" + hook(), "must be a whole number"),
}


def test_every_hook_of_one_kind_is_called():
    def marked(name):
        @invopt.hookimpl(specname="invopt_losses")
        def losses():
            yield invopt.Component(name, type(name, (), {"residuals": lambda *_: None}))

        return losses

    plugin = types.SimpleNamespace(
        invopt_losses=marked("a"), invopt_more=marked("b"), c=marked("c")
    )
    assert registry([plugin]).components["loss"].keys() >= {"a", "b", "c"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Every broken plugin at once, and after them a sound one that prints as it loads."""
    folder = tmp_path_factory.mktemp("site")
    for name, (source, _) in BROKEN.items():
        install(folder, f"bad-{name}", {name: f"bad_{name}"}, **{f"bad_{name}": source})
    install(folder, "good", {"distances": "good"}, good="print('hello')" + hook())
    return folder


@pytest.fixture(scope="module")
def listing(site):
    done = run("plugins", "--json", site=site)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", BROKEN)
def test_plugins_says_what_is_wrong(listing, name):
    said = [p["message"] for p in listing["problems"] if f"(bad_{name})" in p["provider"]]
    assert any(BROKEN[name][1] in message for message in said), said


def test_the_rest_are_loaded_and_none_is_displaced(listing):
    providers = {(c["kind"], c["name"]): c["provider"] for c in listing["components"]}
    shipped = {(k, n): e.provider for k, by in registry().components.items() for n, e in by.items()}
    assert providers == shipped | {("loss", "twice"): "good (good)"}


def test_a_clash_names_both_sides(listing):
    (message,) = (p["message"] for p in listing["problems"] if "clash" in p["provider"])
    assert "invopt_plugins.losses.distances" in message
    assert "bad-clash (bad_clash)" in message


def test_a_fit_runs_beside_them(site, cases):
    files = cases / "big_m_trap.toml", cases / "big_m_trap.csv"
    done = run("fit", *files, "--loss", "twice", "--json", site=site)
    assert json.loads(done.stdout)["plan"]["loss"] == "twice"
    done = run("fit", *files, "--loss", "import", site=site)
    assert (done.returncode, "no_such_solver" in done.stderr) == (3, True)


def test_the_shipped_plugins_have_no_faults():
    assert [f for f in registry().faults if f.provider.startswith("invopt-framework")] == []


def test_one_hook_that_fails_leaves_a_plugins_others(tmp_path, monkeypatch):
    source = hook() + "@invopt.hookimpl\ndef invopt_forward_models():\n    raise OSError('no')"
    install(tmp_path, "half", {"half": "half_broken"}, half_broken=source)
    monkeypatch.syspath_prepend(tmp_path)
    known = Registry.installed()
    assert "twice" in known.components["loss"]
    assert "half_broken.py, line 18" in str(known.faults[-1])


def written(folder, source, name="mine.py"):
    (folder / name).write_text(HEADER + textwrap.dedent(source))
    return folder / name


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_that_the_user_names_is_an_error(tmp_path, name):
    source, words = BROKEN[name]
    with pytest.raises(invopt.InputError, match=r"mine\.py") as caught:
        registry([written(tmp_path, source)])
    assert words in str(caught.value)


@pytest.mark.parametrize(("plugin", "words"), [("absent.py", "no such file"), (3, "no hooks")])
def test_what_is_no_plugin_is_an_error(plugin, words):
    with pytest.raises(invopt.InputError, match=words):
        registry([plugin])


@attrs.frozen
class Flat:
    def residuals(self, context, residuals):
        return (residuals**2).sum(axis=1), 1.0


class Hooks:
    @invopt.hookimpl
    def invopt_losses(self):
        return [invopt.Component("twice", Flat)]


@pytest.mark.parametrize("way", ["object", "class", "module", "path", "text", "bare", "repeated"])
def test_further_plugins_join_a_copy(tmp_path, way):
    file, module = written(tmp_path, hook()), types.ModuleType("made")
    exec(file.read_text(), vars(module))
    plugins = {
        "object": [Hooks()],
        "class": [Hooks],
        "module": [module],
        "path": [file],
        "text": [str(file)],
        "bare": str(file),
        "repeated": [file, file],
    }[way]
    assert set(registry(plugins).components["loss"]) == {*registry().components["loss"], "twice"}
    assert "twice" not in registry().components["loss"]


def test_a_file_runs_again_only_after_it_changes(tmp_path):
    file = written(tmp_path, hook())
    first = registry([file]).find("loss", "twice").factory
    assert registry([file]).find("loss", "twice").factory is first
    written(tmp_path, hook().replace("2.0", "3.0"))
    assert registry([file]).find("loss", "twice").factory().factor == 3


def test_a_file_imports_its_neighbours_and_shadows_nothing(tmp_path):
    (tmp_path / "my_neighbour.py").write_text("NAME = 'twice'")
    source = "import colorsys, my_neighbour\ncolorsys.rgb_to_hls\n"
    file = written(
        tmp_path, source + hook("invopt.Component(my_neighbour.NAME, Twice)"), "colorsys.py"
    )
    path = sys.path[:]
    assert registry([file]).find("loss", "twice")
    assert sys.path == path


def test_a_files_component_is_unpickled_by_a_new_process(tmp_path):
    loss = registry([written(tmp_path, hook())]).find("loss", "twice").factory(7.0)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).factor)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(loss)).strip()
        == b"7.0"
    )


@pytest.mark.parametrize("way", ["file", "object"])
def test_further_plugins_reach_the_workers(tmp_path, way):
    namespace = {"__name__": "__main__"}
    exec(HEADER + hook(), namespace)
    plugin = types.SimpleNamespace(invopt_losses=namespace["invopt_losses"])
    model = invopt.make_model("qp", variables=["x"], Q=[1], c=["-a"], unknowns={"a": (0, 9)})
    groups = invopt.fit_groups(
        model,
        {"who": ["p", "q"], "x": [2, 7]},
        by="who",
        plugins=[written(tmp_path, hook()) if way == "file" else plugin],
        loss="twice",
        factor="5",
        jobs=2,
    )
    assert {who: e.theta["a"] for who, e in groups.items()} == pytest.approx({"p": 2, "q": 7})
    assert groups["p"].context.loss.factor == 5


def test_loading_imports_nothing_heavy():
    code = "import sys, invopt_framework as i; i.Registry.installed(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"scipy", "pyomo", "matplotlib", "joblib", "highspy", "gurobipy", "mosek", "pyscipopt"}
    assert not heavy & set(loaded)
