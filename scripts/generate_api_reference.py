"""Write docs/api.md from the signatures and docstrings of every public name."""

import argparse
import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe
from griffe import DocstringSectionKind, ParameterKind

OUTPUT_PATH = Path(__file__).parents[1] / "docs/api.md"
GUIDES = {
    "keras_wiener": "[Filters, losses and metrics](losses.md), [Neighbors](neighbors.md)",
    "keras_wiener.diffusion": "[Diffusion](diffusion.md)",
    "keras_wiener.inverse": "[Inverse problems](inverse.md)",
    "keras_wiener.serving": "[Serving](serving.md)",
    "keras_wiener_applications.models": "[Commands](commands.md)",
}
HEADER = """# API reference

<!-- Generated from the docstrings by `make docs`. Do not edit. -->

Names that are not listed here may change. Methods that only implement a Keras or TFP interface are
left out.
"""
FRAMEWORK_METHODS = {
    *("build", "call", "compute_output_shape", "compute_output_spec", "from_config", "get_config"),
    *("metrics", "reset_state", "result", "test_step", "train_step", "update_state"),
    *("bootstrap_results", "is_calibrated", "one_step"),
}
# Users only construct these. Their methods serve the library's own solvers and exporter.
OPTION_CLASSES = {
    *("Gaussian", "Laplace", "Equation10", "SoftMinimum"),
    *("TGV", "TV", "SecondOrderTV", "WienerDataTerm", "Endpoint"),
}
LIST_SECTIONS = {
    DocstringSectionKind.parameters: "Arguments",
    DocstringSectionKind.other_parameters: "Keyword arguments",
    DocstringSectionKind.attributes: "Attributes",
    DocstringSectionKind.raises: "Raises",
    DocstringSectionKind.warns: "Warns",
}
MAX_LINE_LENGTH = 100

type Member = griffe.Object | griffe.Alias


def format_link(member: Member) -> str:
    heading = member.canonical_path if member.is_module else member.name
    return f"[`{member.name}`](#{heading.replace('.', '').lower()})"


def format_default(parameter: griffe.Parameter) -> str:
    """Return the default's source, or the value of the constant that it names."""
    default = parameter.default
    if isinstance(default, griffe.ExprName | griffe.ExprAttribute) and parameter.function:
        path = default.canonical_path
        if path.startswith("keras_wiener"):
            target = parameter.function.modules_collection[path]
            default = target.value if target.is_attribute else default
    return str(default)


def format_parameters(parameters: griffe.Parameters) -> Iterator[str]:
    is_keyword_only = False
    prefixes = {ParameterKind.var_positional: "*", ParameterKind.var_keyword: "**"}
    for parameter in parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is ParameterKind.keyword_only and not is_keyword_only:
            yield "*"
        is_keyword_only |= parameter.kind in (
            ParameterKind.keyword_only,
            ParameterKind.var_positional,
        )
        text = prefixes.get(parameter.kind, "") + parameter.name
        if parameter.annotation is not None:
            text += f": {parameter.annotation}"
        if parameter.default is not None and parameter.kind not in prefixes:
            text += f" = {format_default(parameter)}"
        yield text


def format_signature(member: Member) -> str:
    parameters = list(format_parameters(member.parameters))
    returns = f" -> {member.returns}" if member.is_function and member.returns else ""
    signature = f"{member.name}({', '.join(parameters)}){returns}"
    if len(signature) > MAX_LINE_LENGTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        signature = f"{member.name}(\n{lines}){returns}"
    # Not a "python" block: those are examples, which the tests execute.
    return f"```pyi\n{signature}\n```"


def format_docstring(docstring: griffe.Docstring | None) -> Iterator[str]:
    if docstring is None:
        return
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    for section in docstring.parse("google", **options):
        if section.kind is DocstringSectionKind.text:
            yield section.value
        elif section.kind in LIST_SECTIONS:
            yield f"**{LIST_SECTIONS[section.kind]}**"
            yield "\n".join(
                f"- `{getattr(item, 'name', item.annotation)}`: "
                + textwrap.indent(item.description, "  ").lstrip()
                for item in section.value
            )
        elif section.kind in (DocstringSectionKind.returns, DocstringSectionKind.yields):
            yield f"**{section.kind.value.title()}:** {section.value[0].description}"
        elif section.kind is DocstringSectionKind.admonition:
            yield f"**{section.title}**\n\n{section.value.description}"
        elif section.kind is DocstringSectionKind.examples:
            yield from (f"```pycon\n{text}\n```" for _, text in section.value)
        else:
            raise ValueError(f"{docstring.parent.path} has an unsupported {section.kind} section")


def format_member(member: Member, public_paths: set[str]) -> Iterator[str]:
    yield f"### `{member.name}`"
    if member.is_function or (member.is_class and member.parameters):
        yield format_signature(member)
    yield from format_docstring(member.docstring)
    if not member.is_class:
        return
    if constructor := member.all_members.get("__init__"):
        yield from format_docstring(constructor.docstring)
    if member.name in OPTION_CLASSES:
        return
    public_bases = [base for base in member.mro() if base.path in public_paths]
    if public_bases:
        yield f"Has the methods of {format_link(public_bases[0])}."
    inherited_names = {name for base in public_bases for name in base.all_members}
    for name, method in member.all_members.items():
        is_hidden = name.startswith("_") and name != "__call__"
        is_inherited = method.inherited and name in inherited_names
        if is_hidden or is_inherited or name in FRAMEWORK_METHODS or not method.docstring:
            continue
        yield f"#### `{member.name}.{name}`"
        if method.is_function:
            yield format_signature(method)
        yield from format_docstring(method.docstring)


def render_reference() -> str:
    """Return the page. The sources are parsed, not imported."""
    loader = griffe.GriffeLoader(allow_inspection=False)
    for root in ("keras_wiener", "keras_wiener_applications"):
        loader.load(root, try_relative_path=False)
    packages = {name: loader.modules_collection[name] for name in GUIDES}
    exports = {
        name: [package[str(export)] for export in package.exports]
        for name, package in packages.items()
    }
    # A name that two packages export is described under the later, more specific one.
    owners = {member.canonical_path: name for name in exports for member in exports[name]}
    blocks = [HEADER.rstrip()]
    for name, members in exports.items():
        blocks += [f"## `{name}`", packages[name].docstring.value, f"Guides: {GUIDES[name]}"]
        blocks.append(" ·\n".join(map(format_link, members)))
        for member in members:
            if not member.is_module and owners[member.canonical_path] == name:
                blocks += format_member(member, set(owners))
    return "\n\n".join(blocks) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=OUTPUT_PATH)
    parser.parse_args().output.write_text(render_reference(), "utf-8")


if __name__ == "__main__":
    main()
