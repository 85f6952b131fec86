"""Parses XML into elements that know their line. Entities are refused, never expanded."""

from __future__ import annotations

import itertools
from collections.abc import Container
from dataclasses import dataclass, field
from xml.parsers import expat

from butfor.io.networks import network_limits
from butfor.io.networks.draft import Numbers, read_numbers
from butfor.io.networks.network_source import NetworkSource
from butfor.utils.errors import ButforError, Place


@dataclass(slots=True)
class Element:
    """Tags and attribute names are in lower case, since writers differ."""

    tag: str
    attributes: dict[str, str]
    source: NetworkSource
    line: int
    children: list[Element] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def place(self) -> Place:
        return self.source.place(self.line)

    def text(self) -> str:
        self.allow_only(())
        return self.source.names("".join(self.pieces).strip())

    def numbers(self) -> Numbers:
        self.allow_only(())
        return read_numbers("".join(self.pieces), self.source, self.line)

    def all(self, *tags: str) -> list[Element]:
        return [child for child in self.children if child.tag in tags]

    def one(self, tag: str) -> Element:
        found = self.all(tag)
        if len(found) != 1:
            problem = f"<{self.tag}> needs one <{tag}>, but has {len(found)}."
            raise ButforError(problem, "Give it exactly one.", found[1].place if found else self.place)
        return found[0]

    def allow_only(self, tags: Container[str]) -> None:
        """An unknown element may change the network's meaning, so it is not passed over."""
        for child in self.children:
            if child.tag not in tags:
                problem = f"<{child.tag}> is not understood inside <{self.tag}>."
                raise ButforError(problem, "Correct its spelling, or remove it.", child.place)


def parse_xml(source: NetworkSource) -> Element:
    """The root element. The parser decodes the bytes as the file's header says."""
    source.spend("parts", source.data.count(b"<") + source.data.count(b"="))
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.specified_attributes = True
    open_elements, declarations = [Element("", {}, source, 1)], itertools.count(1)

    def start(tag: str, attributes: dict[str, str]) -> None:
        attributes = {name.lower(): value for name, value in attributes.items()}
        element = Element(tag.lower(), attributes, source, parser.CurrentLineNumber)
        if len(open_elements) > network_limits.MAX_XML_DEPTH:
            problem = f"Elements are nested more than {network_limits.MAX_XML_DEPTH} deep."
            raise ButforError(problem, "Check that this is a network file.", element.place)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def refuse_entity(name: str, *_: object) -> None:
        problem = f"The file uses the XML entity {name!r}, and entities are never expanded."
        raise ButforError(problem, "Write its text out in full.", source.place(parser.CurrentLineNumber))

    def count_declaration(*_: object) -> None:
        if next(declarations) > network_limits.MAX_XML_DECLARATIONS:
            problem = f"The file's DOCTYPE declares more than {network_limits.MAX_XML_DECLARATIONS} attributes."
            raise ButforError(problem, "Remove the DOCTYPE: it is not needed.", source.place(parser.CurrentLineNumber))

    parser.AttlistDeclHandler = count_declaration
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.CharacterDataHandler = lambda text: open_elements[-1].pieces.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(source.data, True)
    except expat.ExpatError as error:
        place = source.place(error.lineno, error.offset + 1)
        if "<?XML" in (place.text or ""):
            remedy = 'Write the header in lower case, as <?xml version="1.0"?>.'
        else:
            remedy = "Correct it here: tags must pair up, & and < are written &amp; and &lt;, and the header names "
            remedy += "any encoding other than UTF-8."
        raise ButforError(f"The XML is malformed: {expat.ErrorString(error.code)}.", remedy, place) from None
    except (LookupError, ValueError) as error:
        remedy = "Save the file as UTF-8, and say so in its header."
        raise ButforError(f"The XML's encoding cannot be read: {error}.", remedy, source.place(1)) from None
    return open_elements[0].children[0]
