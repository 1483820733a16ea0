"""Finds the entries under `teams` in a YAML file, which may hold any other settings too."""

import os
from collections.abc import Iterator
from typing import Any

import yaml

from ..auth.files import read_file
from ..protocol.errors import UsageError
from .team import unknown_key

_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text, so that a team named `no` or `1.10` keeps its name."""

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def entries_in(path: str | os.PathLike[str]) -> Iterator[tuple[str, Any]]:
    """Each entry, after the words that say where it is."""
    name, content = os.fspath(path), read_file(path)
    try:
        # Only the nodes under `teams` are built, so tags elsewhere in the file do no harm.
        roots = yaml.compose_all(content, _Loader)
        sections = [section for root in roots for section in _values(root, "teams")]
        if len(sections) != 1:
            raise UsageError(f"it needs one top-level `teams` section, and has {len(sections)}")
        for node in _listed(sections[0]):
            _refuse_repeats(node)
            entry = _Loader("").construct_document(node)
            yield f"{name}, line {node.start_mark.line + 1}", entry
    except yaml.MarkedYAMLError as error:
        # Its own text quotes the file, whose other settings may be secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{name}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, UsageError) as error:
        raise UsageError(f"{name}: {str(error).splitlines()[0]}") from None


def _values(node: yaml.Node, key: str) -> list[yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return [value for name, value in pairs if name.value == key]


def _listed(section: yaml.Node) -> list[yaml.Node]:
    if isinstance(section, yaml.MappingNode):
        _refuse_repeats(section)
        for key, _ in section.value:
            if key.value != "entries":
                raise unknown_key(key.value, ("entries",))
        [section] = _values(section, "entries") or [section]
    if not isinstance(section, yaml.SequenceNode):
        raise UsageError("`teams.entries` must be a list, with a `-` before each team")
    return list(section.value)


def _refuse_repeats(node: yaml.Node) -> None:
    """YAML loaders let the last one win, so a forgotten `-` would merge two teams in silence."""
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if str(key.value) in seen:
            raise UsageError(f"line {key.start_mark.line + 1} repeats the key `{key.value}`")
        seen.add(str(key.value))
