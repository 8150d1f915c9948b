"""Ansible's YAML inventories, and the JSON that `ansible-inventory --list` prints."""

from collections.abc import Iterator
from contextlib import contextmanager

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from kpssh.api.manifests.reading import yaml_nodes
from kpssh.console.inventory.groups import Inventory, Variables, meaning
from kpssh.console.inventory.roles import KUBESPRAY_FIELDS


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


@contextmanager
def _at(node: Node) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {_line(node)}: {error}") from None


def _is_empty(node: Node | None) -> bool:
    return node is None or node.tag.endswith(":null")


def _word(node: Node) -> str:
    if not isinstance(node, ScalarNode):
        raise ValueError(f"line {_line(node)}: expected one word here")
    return "" if _is_empty(node) else str(node.value).strip()


def _items(node: Node | None) -> list[tuple[Node, Node | None]]:
    """Names and what is under each, from a mapping, a list or one name."""
    if node is None or _is_empty(node):
        return []
    if isinstance(node, ScalarNode):
        return [(node, None)]
    if isinstance(node, SequenceNode):
        return [item for each in node.value for item in _items(each)]
    merged = [item for key, value in node.value if key.value == "<<" for item in _items(value)[::-1]]
    return merged[::-1] + [(key, value) for key, value in node.value if key.value != "<<"]


def _variables(node: Node | None) -> Variables:
    if node is not None and not _is_empty(node) and not isinstance(node, MappingNode):
        raise ValueError(f"line {_line(node)}: expected variables, as `ansible_host: ADDRESS`")
    found = {}
    for key, value in _items(node):
        variable = _word(key)
        with _at(key):
            name = meaning(variable)
        if name and isinstance(value, ScalarNode):
            found[name] = _word(value)
        elif name and name not in KUBESPRAY_FIELDS:
            found[name] = ";".join(_word(k) + (f"={_word(v)}" if v else "") for k, v in _items(value))
    return found


def _add_hosts(inventory: Inventory, group: str, node: Node | None) -> None:
    for key, value in _items(node):
        pattern, variables = _word(key), _variables(value)
        with _at(key):
            inventory.add_hosts(pattern, group, variables, _line(key))


def _add_group(inventory: Inventory, group: str, parent: str, node: Node | None) -> None:
    inventory.add_group(group, parent)
    if isinstance(node, SequenceNode):
        _add_hosts(inventory, group, node)
        return
    for key, value in _items(node):
        match _word(key).lower():
            case "hosts" | "hostvars":
                _add_hosts(inventory, group, value)
            case "vars":
                inventory.variables[group] |= _variables(value)
            case "children":
                for child, below in _items(value):
                    _add_group(inventory, _word(child), group, below)
            case _:
                raise ValueError(f"line {_line(key)}: group {group[:60]} takes only hosts, vars and children")


def read(text: str) -> Inventory:
    inventory = Inventory()
    for document in yaml_nodes(text):
        top = {_word(key): value for key, value in _items(document)}
        if isinstance(top.get("kind"), ScalarNode):
            raise ValueError("it holds Kubernetes manifests, not an inventory; use `kubectl apply -f`")
        if not isinstance(document, MappingNode):
            _add_hosts(inventory, "all", document)
            continue
        for group, value in top.items():
            _add_group(inventory, "all" if group.lower() in ("all", "_meta") else group, "all", value)
    return inventory


def read_variables(text: str) -> Variables:
    return {name: value for document in yaml_nodes(text) for name, value in _variables(document).items()}
