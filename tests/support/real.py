"""The real libraries' word on a fixture: they use it as a downloader would, and we compare with its healthy base."""

import importlib
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from tests.support.fixtures import fixture
from tests.support.hub import HUB

OK, WRONG, FAILS = "ok", "wrong", "fails"
ROUTES = ("folder", "hub")


@contextmanager
def own_module_cache(folder):
    """Keeps one repo's code from standing in for another's, and diffusers from asking for its list of releases."""
    import diffusers

    with (
        mock.patch("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", str(folder)),
        mock.patch("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder)),
        mock.patch(
            "diffusers.utils.dynamic_modules_utils.get_diffusers_versions", return_value=[diffusers.__version__]
        ),
        mock.patch.object(sys, "path", list(sys.path)),
    ):
        try:
            yield
        finally:
            for name in [
                name for name in sys.modules if name.startswith(("diffusers_modules", "transformers_modules"))
            ]:
                del sys.modules[name]


def observe(repo, route="folder", **load):
    """What using the repo gives. Raises what the library raises."""
    import torch

    use = importlib.import_module(f"tests.support.usage.{repo.usage}").use
    with tempfile.TemporaryDirectory() as scratch, own_module_cache(Path(scratch) / "modules"), torch.no_grad():
        torch.manual_seed(0)
        seen = use(str(repo.write(Path(scratch) / "repo")) if route == "folder" else HUB.host(repo).id, **load)
        return {name: value.clone() if torch.is_tensor(value) else value for name, value in seen.items()}


@cache
def reference(name):
    return observe(fixture(name))


def verdict(repo, route="folder", **load):
    import torch

    def same(got, want):
        if not torch.is_tensor(want):
            return got == want
        return got.shape == want.shape and torch.allclose(got.float(), want.float(), atol=1e-4, rtol=1e-4)

    healthy = reference(repo.base)
    try:
        seen = observe(repo, route, **load)
    except Exception as error:  # noqa: BLE001 - whatever the library raises, the load has failed
        print(f"{route}: {type(error).__name__}: {error}")
        return FAILS
    return OK if all(same(seen[name], want) for name, want in healthy.items()) else WRONG


def verdicts(repo, **load):
    """From a folder, and from the Hub."""
    return tuple(verdict(repo, route, **load) for route in ROUTES)
