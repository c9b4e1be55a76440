"""The names and defaults that a type has in JSON."""

import json

import msgspec


def shape(path, type_):
    """Each member's dotted path, with its default, or "required"."""
    return dict(_members(path, msgspec.inspect.type_info(type_)))


def _members(path, info):
    for field in getattr(info, "fields", ()):
        default = field.default_factory() if callable(field.default_factory) else field.default
        text = '"required"' if field.required else msgspec.json.encode(default, enc_hook=str)
        yield f"{path}.{field.encode_name}", json.loads(text)
        yield from _members(f"{path}.{field.encode_name}", field.type)
    for inner in inner_types(info):
        yield from _members(path, inner)


def inner_types(info):
    """What a container, a union or an annotated type holds."""
    inner = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    return filter(None, [*inner, *getattr(info, "types", ())])
