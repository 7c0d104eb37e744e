"""Which releases of diffusers and transformers have a name, as `python -m scripts.releases` found."""

from functools import cache

from repolint.catalog import section

# The tables, and the library that each belongs to. A class of a pipeline module is "module.Class".
LIBRARY_OF = {
    "diffusers": "diffusers",
    "pipeline_modules": "diffusers",
    "transformers": "transformers",
    "model_types": "transformers",
}


def known(library: str) -> list[str]:
    """Oldest first."""
    releases: list[str] = section("releases")["releases"][library]
    return releases


def number(release: str) -> tuple[int, ...]:
    return (*map(int, release.split(".")), 0)[:3]


def find(library: str, asked: str) -> str | None:
    """The release that `==asked` means. One that was yanked is judged by the next patch."""
    wanted = number(asked)
    return next((name for name in known(library) if number(name)[:2] == wanted[:2] and number(name) >= wanted), None)


@cache
def having(table: str, name: str) -> frozenset[str]:
    """The releases that have a name."""
    releases, found = known(LIBRARY_OF[table]), list[str]()
    for runs, names in section("releases")[table].items() if name and " " not in name else ():
        if name in names and f" {name} " in f" {names} ":
            for first, last in (run.split("-") for run in runs.split(",")):
                found += releases[releases.index(first) : releases.index(last or releases[-1]) + 1]
            break
    return frozenset(found)
