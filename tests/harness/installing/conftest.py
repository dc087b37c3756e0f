"""A plug-in's family `toy`, which needs an older `toycore` than the user has, and a local index."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from wheels import write_wheel

from gradmark.backends.catalogue import BACKENDS

PLUG_IN = """
from gradmark import Backend, Family

TOY = Family("toy", "toy_adapter:ToyAdapter", "bench install toy", packages=("toy-ad",))
BACKENDS = [Backend("toy-reverse", TOY, "reverse", "autograd by another name")]
"""
ADAPTER = """
import toy
from gradmark.backends.autograd.adapter import AutogradAdapter

class ToyAdapter(AutogradAdapter):
    pass
"""


@dataclass(frozen=True)
class Toy:
    index: Path
    site: Path  # a part of the user's environment
    cache: Path

    def publish(self, name, version, needs=()):
        folder = self.index / name
        folder.mkdir(exist_ok=True)
        module = {f"{name.removesuffix('-ad')}.py": f"VERSION = {version!r}"}
        write_wheel(folder, name.replace("-", "_"), version, module, needs)
        links = (f'<a href="{each.name}">{each.name}</a>' for each in folder.glob("*.whl"))
        (folder / "index.html").write_text("\n".join(links))

    def give_the_user(self, name, version, needs=()):
        """In place of any other version."""
        for old in self.site.glob(f"{name}-*.dist-info"):
            (old / "METADATA").unlink()
            old.rmdir()
        info = self.site / f"{name}-{version}.dist-info"
        info.mkdir()
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {it}" for it in needs)]
        (info / "METADATA").write_text("\n".join(lines))
        (self.site / f"{name}.py").write_text(f"VERSION = {version!r}")

    @property
    def home(self):
        [found] = (each for each in self.cache.glob("environments/*") if each.is_dir())
        return found


@pytest.fixture
def toy(tmp_path_factory, monkeypatch):
    made = Toy(*map(tmp_path_factory.mktemp, ["index", "site", "cache"]))
    made.publish("toy-ad", "1.0", ["toycore<2", "toyhelper"])
    for name in ("toycore", "toyhelper"):
        for version in ("1.0", "2.0", "3.0"):
            made.publish(name, version)
        made.give_the_user(name, "2.0")
    made.give_the_user("toy_plug_in", "1.0")
    (made.site / "toy_plug_in.py").write_text(PLUG_IN)
    (made.site / "toy_adapter.py").write_text(ADAPTER)
    entry = "[gradmark.backends]\ntoy = toy_plug_in:BACKENDS\n"
    (made.site / "toy_plug_in-1.0.dist-info/entry_points.txt").write_text(entry)

    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_DEFAULT_INDEX", made.index.as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(made.cache / "uv"))
    monkeypatch.setenv("GRADMARK_CACHE_DIR", str(made.cache))
    monkeypatch.setenv("PYTHONPATH", str(made.site), prepend=os.pathsep)
    monkeypatch.syspath_prepend(made.site)
    vars(BACKENDS).pop("_all", None)  # so that the plug-ins are looked for again
    yield made
    vars(BACKENDS).pop("_all", None)
    sys.modules.pop("toy_plug_in", None)
