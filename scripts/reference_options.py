"""A Griffe extension that lists each class's inherited constructor options in the API reference.

A constructor that takes `**options` passes them to its base classes, which are often internal.
"""

from collections.abc import Iterator
from typing import Any

import griffe


class InheritedOptions(griffe.Extension):
    """Expands `**options` in the signature and in the `Args:` section of each class."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        # Collect first, since expanding a base class changes what its subclasses would collect.
        expansions = [(cls, collect_options(cls)) for cls in iterate_classes(pkg)]
        for cls, options in expansions:
            if options and cls.docstring:
                apply_options(cls, options)


def iterate_classes(module: griffe.Module) -> Iterator[griffe.Class]:
    """Yield the classes that `module` and its submodules define."""
    for member in module.members.values():
        if isinstance(member, griffe.Module):
            yield from iterate_classes(member)
        elif isinstance(member, griffe.Class):
            yield member


def collect_options(cls: griffe.Class) -> list[tuple[griffe.Parameter, str]]:
    """Return each parameter that the constructor of `cls` accepts, with its nearest description."""
    parameters: dict[str, griffe.Parameter] = {}
    descriptions: dict[str, str] = {}
    accepts_kwargs = True
    for owner in (cls, *cls.mro()):
        for section in owner.docstring.parse("google", warnings=False) if owner.docstring else ():
            if section.kind is griffe.DocstringSectionKind.parameters:
                descriptions = {item.name: item.description for item in section.value} | descriptions
        if accepts_kwargs and "__init__" in owner.members:
            declared_parameters = list(owner.members["__init__"].parameters)[1:]
            accepts_kwargs = any(
                item.kind is griffe.ParameterKind.var_keyword for item in declared_parameters
            )
            for parameter in declared_parameters:
                if parameter.kind is not griffe.ParameterKind.var_keyword:
                    parameters.setdefault(parameter.name, parameter)
    if not descriptions.keys() & parameters.keys():  # a dataclass, which documents `Attributes:`
        return []
    return [(parameter, descriptions.get(name, "")) for name, parameter in parameters.items()]


def apply_options(cls: griffe.Class, options: list[tuple[griffe.Parameter, str]]) -> None:
    """Replace the signature and the `Args:` section of `cls` with `options`."""
    declared_names = {item.name for item in cls.parameters}
    signature = [
        griffe.Parameter(
            item.name,
            annotation=item.annotation,
            default=item.default,
            kind=item.kind if item.name in declared_names else griffe.ParameterKind.keyword_only,
        )
        for item, _ in options
    ]
    self_parameter = griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)
    cls.set_member(
        "__init__", griffe.Function("__init__", parameters=griffe.Parameters(self_parameter, *signature))
    )
    rows = [
        griffe.DocstringParameter(item.name, description=text, annotation=item.annotation, value=item.default)
        for item, text in options
    ]
    sections = cls.docstring.parse("google", warnings=False)
    cls.docstring.parsed = [
        *(section for section in sections if section.kind is not griffe.DocstringSectionKind.parameters),
        griffe.DocstringSectionParameters(rows),
    ]
